#include <netfold/cli/npy.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

std::string npy(char version, const std::string& header, size_t data_bytes) {
  return std::string("\x93NUMPY") + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + std::string(data_bytes, '\2');
}

}  // namespace

std::vector<std::string> seeds() {
  return {npy(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n", 24),
          npy(2, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 2), }\n", 8),
          npy(3, "{'descr': '|b1', 'fortran_order': False, 'shape': (), }\n", 1),
          npy(1, "{'descr': '<f8', 'fortran_order': True, 'shape': (0, 4000000000, 7), }\n", 0)};
}

void consume(std::string_view input) {
  const at::Tensor tensor = cli::read_npy(scratch_file_with(input));
  expect(tensor.nbytes() <= input.size(), "an array takes no more memory than its file");
}

}  // namespace netfold::fuzz
