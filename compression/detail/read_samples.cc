#include <netfold/compression/detail/read_samples.h>
#include <netfold/compression/progress.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/dry_run.h>

namespace netfold::detail {

void read_samples(const Data& data, int64_t samples, const std::string& title,
                  c10::function_ref<void(const Example&, int64_t first)> visit) {
  if (!data) {
    throw Error("compress", "this configuration needs data to calibrate on.");
  }
  Progress progress(title, samples);
  int64_t seen = 0;
  data.for_each([&](const Example& example) {
    try {
      visit(example, seen);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      rethrow_as_error("compress", absl::StrCat("the model failed on calibration sample ", seen),
                       example, error);
    }
    seen += example.samples();
    progress.set(seen);
    return seen < samples;
  });
  if (seen == 0) {
    throw Error("compress", "the calibration data is empty.");
  }
  progress.set(samples);
}

}  // namespace netfold::detail
