#include <netfold/compression/detail/read_samples.h>
#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/graph/error.h>

namespace netfold::detail {

void read_samples(const Data& data, int64_t samples, const std::string& title,
                  c10::function_ref<void(const Example&, int64_t first)> visit) {
  if (!data) {
    throw Error("compress", "this configuration needs data to calibrate on.");
  }
  const int64_t seen = Shard(data).read(
      {samples, title, "calibration sample"},
      [&](const Shard::Round& round) { visit(*round.example, round.first_sample); });
  if (seen == 0) {
    throw Error("compress", "the calibration data is empty.");
  }
}

}  // namespace netfold::detail
