#include <ATen/ops/empty.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <netfold/cli/npy.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/compression/checkpoint/detail/tensor_bytes.h>
#include <netfold/graph/error.h>

#include <bit>
#include <numeric>

namespace netfold::cli {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";
/// NumPy's own limits.
constexpr uint64_t kMaxHeaderBytes = 10000;
constexpr size_t kMaxDimensions = 64;

class NpyReader {
 public:
  explicit NpyReader(const std::filesystem::path& path) : path_(path), file_(path, "--data") {}

  at::Tensor read() {
    header_ = read_header();
    const auto [dtype, swapped] = element_type();
    const bool fortran = is_fortran();
    std::vector<int64_t> sizes = shape();
    const size_t width = c10::elementSize(dtype);
    require_bytes(sizes, width);

    std::vector<int64_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    if (fortran) {
      std::ranges::reverse(sizes);
      std::ranges::reverse(order);
    }
    const at::Tensor tensor = at::empty(sizes, dtype);
    const std::span bytes(static_cast<uint8_t*>(tensor.mutable_data_ptr()), tensor.nbytes());
    file_.read(offset_, bytes.data(), bytes.size());
    for (size_t at = 0; swapped && at < bytes.size(); at += width) {
      std::ranges::reverse(bytes.subspan(at, width));
    }
    if (dtype == at::kBool) {
      std::ranges::for_each(bytes, [](uint8_t& byte) { byte = byte == 0 ? 0 : 1; });
    }
    return tensor.permute(order).contiguous();
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw Error("--data", absl::StrCat(path_.string(), " ", cause, "."));
  }

  std::string take(uint64_t bytes) {
    if (bytes > file_.size() - offset_) {
      refuse("ends inside its header");
    }
    std::string text(bytes, '\0');
    file_.read(std::exchange(offset_, offset_ + bytes), text.data(), bytes);
    return text;
  }

  std::string read_header() {
    if (file_.size() < kMagic.size() || take(kMagic.size()) != kMagic) {
      refuse("is not a .npy file");
    }
    const int version = static_cast<uint8_t>(take(2)[0]);
    if (version < 1 || version > 3) {
      refuse(absl::StrCat("has the .npy version ", version, ", but only 1 to 3 are known"));
    }
    uint64_t length = 0;
    int shift = 0;
    for (const uint8_t byte : take(version == 1 ? 2 : 4)) {
      length |= uint64_t{byte} << std::exchange(shift, shift + 8);
    }
    if (length > kMaxHeaderBytes) {
      refuse(
          absl::StrCat("has a header of ", length, " bytes, but the limit is ", kMaxHeaderBytes));
    }
    std::string header = take(length);
    std::erase_if(header, absl::ascii_isspace);
    std::ranges::replace(header, '"', '\'');
    return header;
  }

  /// The header is a Python dictionary. This is its text from the key's value on.
  absl::string_view value_of(absl::string_view key) const {
    const std::string label = absl::StrCat("'", key, "':");
    const size_t at = header_.find(label);
    if (at == std::string::npos) {
      refuse(absl::StrCat("has no \"", key, "\" in its header"));
    }
    return absl::string_view(header_).substr(at + label.size());
  }

  /// With whether its bytes are in the other order.
  std::pair<at::ScalarType, bool> element_type() const {
    static const std::map<absl::string_view, at::ScalarType> types = {
        {"b1", at::kBool},  {"u1", at::kByte},  {"i1", at::kChar},
        {"i2", at::kShort}, {"i4", at::kInt},   {"i8", at::kLong},
        {"f2", at::kHalf},  {"f4", at::kFloat}, {"f8", at::kDouble}};
    absl::string_view text = value_of("descr");
    text = absl::ConsumePrefix(&text, "'") ? text.substr(0, text.find('\'')) : "structured";
    const bool has_order = text.find_first_of("<>|=") == 0;
    const auto found = types.find(text.substr(has_order ? 1 : 0));
    if (found == types.end()) {
      refuse(absl::StrCat("has the dtype \"", absl::CHexEscape(text.substr(0, 16)),
                          "\", but must have bool, uint8, int8 to int64, or float16 to float64"));
    }
    return {found->second, text[0] == (std::endian::native == std::endian::little ? '>' : '<')};
  }

  bool is_fortran() const {
    const absl::string_view text = value_of("fortran_order");
    if (!text.starts_with("True") && !text.starts_with("False")) {
      refuse("has a fortran_order that is neither True nor False");
    }
    return text.starts_with("True");
  }

  std::vector<int64_t> shape() const {
    absl::string_view text = value_of("shape");
    if (!absl::ConsumePrefix(&text, "(") || text.find(')') == absl::string_view::npos) {
      refuse("has a shape that is not a tuple");
    }
    std::vector<int64_t> sizes;
    for (const absl::string_view item :
         absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(item, &sizes.emplace_back()) || sizes.back() < 0 ||
          sizes.size() > kMaxDimensions) {
        refuse("has an invalid shape");
      }
    }
    return sizes;
  }

  void require_bytes(const std::vector<int64_t>& sizes, uint64_t width) const {
    const std::optional<uint64_t> bytes = detail::tensor_bytes(sizes, width);
    if (!bytes) {
      refuse("has a shape too large for any file");
    }
    if (*bytes != file_.size() - offset_) {
      refuse(absl::StrCat("holds ", file_.size() - offset_, " bytes of data, but its header needs ",
                          *bytes));
    }
  }

  std::filesystem::path path_;
  detail::InputFile file_;
  uint64_t offset_ = 0;
  std::string header_;
};

}  // namespace

at::Tensor read_npy(const std::filesystem::path& path) { return NpyReader(path).read(); }

}  // namespace netfold::cli
