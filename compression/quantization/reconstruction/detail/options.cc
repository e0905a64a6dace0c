#include <netfold/compression/quantization/reconstruction/detail/options.h>

namespace netfold::detail {

ReconstructionOptions::ReconstructionOptions(const ConfigSection& section) {
  section.allow({"iterations", "batch_size", "num_samples", "drop_probability", "seed",
                 "resume_directory", "cache"});
  iterations = section.integer("iterations", iterations, {.min = 1, .max = 1e9});
  batch_size = section.integer("batch_size", batch_size, {.min = 1, .max = 1e6});
  samples = section.integer("num_samples", samples, {.min = 1});
  drop_probability =
      section.number("drop_probability", drop_probability, {.min = 0, .max = 1, .open_max = true});
  seed = section.integer("seed", seed, {.min = 0});
  resume_directory = section.string("resume_directory", "");
  if (section.has("resume_directory") && resume_directory.empty()) {
    section.fail("resume_directory", "is empty");
  }
  cache = CacheOptions::read(section.child("cache"));
}

}  // namespace netfold::detail
