#include "support/image_folder.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <netfold/graph/error.h>
#include <turbojpeg.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "support/csv.h"

namespace examples {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, const std::string& cause) {
  throw netfold::Error("load_image_folder", path.string() + ": " + cause + ".");
}

/// Bytes: height, width, RGB.
at::Tensor decode_jpeg(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  std::string bytes(error ? 0 : size, '\0');
  if (error || !std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    fail(path, error ? error.message() : "it cannot be read");
  }
  const auto* jpeg = reinterpret_cast<const unsigned char*>(bytes.data());
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colorspace = 0;
  if (tjDecompressHeader3(decoder.get(), jpeg, size, &width, &height, &subsampling, &colorspace) !=
          0 ||
      width <= 0 || height <= 0) {
    fail(path, "it is not a JPEG image");
  }
  at::Tensor pixels = at::empty({height, width, 3}, at::kByte);
  if (tjDecompress2(decoder.get(), jpeg, size, pixels.mutable_data_ptr<uint8_t>(), width,
                    /*pitch=*/0, height, TJPF_RGB, TJFLAG_ACCURATEDCT) != 0) {
    fail(path, tjGetErrorStr2(decoder.get()));
  }
  return pixels;
}

size_t column(const fs::path& list, const std::vector<std::string>& header,
              const std::string& name) {
  const auto found = std::ranges::find(header, name);
  if (found == header.end()) {
    fail(list, "it has no column \"" + name + "\"");
  }
  return found - header.begin();
}

int64_t parse_label(const fs::path& list, const std::string& text) {
  int64_t label = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, label).ptr != end || label < 0) {
    fail(list, "the label \"" + text + "\" is not a class number");
  }
  return label;
}

at::Tensor normalised(const at::Tensor& pixels) {
  const at::Tensor mean = at::tensor({0.485F, 0.456F, 0.406F}).view({3, 1, 1});
  const at::Tensor deviation = at::tensor({0.229F, 0.224F, 0.225F}).view({3, 1, 1});
  return pixels.permute({0, 3, 1, 2})
      .contiguous()
      .to(at::kFloat)
      .div_(255)
      .sub_(mean)
      .div_(deviation);
}

}  // namespace

Dataset load_image_folder(const fs::path& folder, std::string_view split) {
  const fs::path list = folder / "labels.csv";
  const auto rows = read_csv(list);
  if (rows.empty()) {
    fail(list, "it is empty");
  }
  const size_t path_column = column(list, rows[0], "path");
  const size_t label_column = column(list, rows[0], "label");
  const std::string prefix = std::string(split) + "/";
  std::vector<at::Tensor> images;
  std::vector<int64_t> labels;
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].size() != rows[0].size()) {
      fail(list, "row " + std::to_string(i + 1) + " does not have the header's columns");
    }
    if (const std::string& name = rows[i][path_column]; name.starts_with(prefix)) {
      labels.push_back(parse_label(list, rows[i][label_column]));
      images.push_back(decode_jpeg(folder / name));
      if (images.back().sizes() != images.front().sizes()) {
        fail(folder / name, "its size differs from the first image's");
      }
    }
  }
  if (images.empty()) {
    fail(list, "it lists no image under " + prefix);
  }
  return {normalised(at::stack(images)), at::tensor(labels)};
}

}  // namespace examples
