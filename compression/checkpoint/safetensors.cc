#include <ATen/ops/empty.h>
#include <absl/strings/str_cat.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/compression/checkpoint/detail/tensor_bytes.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

// A file is the header's length in 8 bytes, the header in JSON, and the tensors' bytes in row-major
// order with no gaps. Everything is little-endian.
static_assert(std::endian::native == std::endian::little);

namespace netfold {
namespace {

using detail::in_quotes;
using detail::Json;

constexpr std::string_view kRead = "read_safetensors";
constexpr std::string_view kWrite = "write_safetensors";
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr uint64_t kLengthBytes = sizeof(uint64_t);
/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct Dtype {
  std::string_view name;
  at::ScalarType type;
};

constexpr auto kDtypes = std::to_array<Dtype>({{"BOOL", at::kBool},
                                               {"U8", at::kByte},
                                               {"I8", at::kChar},
                                               {"F8_E5M2", at::kFloat8_e5m2},
                                               {"F8_E4M3", at::kFloat8_e4m3fn},
                                               {"I16", at::kShort},
                                               {"U16", at::kUInt16},
                                               {"F16", at::kHalf},
                                               {"BF16", at::kBFloat16},
                                               {"I32", at::kInt},
                                               {"U32", at::kUInt32},
                                               {"F32", at::kFloat},
                                               {"C64", at::kComplexFloat},
                                               {"F64", at::kDouble},
                                               {"I64", at::kLong},
                                               {"U64", at::kUInt64}});

/// One tensor of the header. Offsets count from the header's end.
struct Entry {
  std::string name;
  at::ScalarType type;
  std::vector<int64_t> shape;
  uint64_t begin;
  uint64_t end;
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : name_(path.string()), file_(path, kRead) {}

  TensorFile read() {
    const Json header = read_header();
    TensorFile contents;
    std::vector<Entry> entries;
    for (const auto& [name, value] : *header.as<Json::Object>()) {
      if (name == kMetadataKey) {
        contents.metadata = read_metadata(value);
      } else {
        entries.push_back(read_entry(name, value));
      }
    }
    std::ranges::sort(entries, {},
                      [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
    check_coverage(entries);
    for (const Entry& entry : entries) {
      contents.tensors[entry.name] = read_tensor(entry);
    }
    return contents;
  }

 private:
  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(kRead, c10::str(name_, ": ", parts..., "."));
  }

  Json read_header() {
    if (file_.size() < kLengthBytes) {
      fail("the file is truncated: it has only ", file_.size(), " bytes");
    }
    uint64_t length = 0;
    file_.read(0, &length, kLengthBytes);
    if (length > kMaxHeaderBytes) {
      fail("this is no safetensors file: its header would have ", length, " bytes");
    }
    data_start_ = kLengthBytes + length;
    if (data_start_ > file_.size()) {
      fail("the file is truncated: its header needs ", data_start_, " bytes of ", file_.size());
    }
    std::string text(length, ' ');
    file_.read(kLengthBytes, text.data(), length);
    if (!text.starts_with('{')) {
      fail("this is no safetensors file: its header is not a JSON object");
    }
    return detail::parse_json(text, {.function = kRead, .source = "The header of " + name_});
  }

  std::map<std::string, std::string> read_metadata(const Json& value) const {
    std::map<std::string, std::string> metadata;
    if (const auto* members = value.as<Json::Object>()) {
      for (const auto& [key, member] : *members) {
        if (member.as<std::string>() == nullptr) {
          fail("the metadata at ", in_quotes(key), " is ", member.describe(), ", not a string");
        }
        metadata[key] = *member.as<std::string>();
      }
    } else if (value.as<std::nullptr_t>() == nullptr) {
      fail("the metadata is ", value.describe(), ", not an object");
    }
    return metadata;
  }

  std::vector<int64_t> read_counts(const std::string& name, const Json& entry,
                                   std::string_view key) const {
    const Json* value = entry.find(key);
    if (value == nullptr || value->as<Json::List>() == nullptr) {
      fail("tensor ", in_quotes(name), " has no list at ", key);
    }
    std::vector<int64_t> counts;
    for (const Json& item : *value->as<Json::List>()) {
      if (item.as<int64_t>() == nullptr || *item.as<int64_t>() < 0) {
        fail("tensor ", in_quotes(name), " has ", item.describe(), " in its ", key);
      }
      counts.push_back(*item.as<int64_t>());
    }
    return counts;
  }

  at::ScalarType read_dtype(const std::string& name, const Json& entry) const {
    const Json* value = entry.find("dtype");
    if (value == nullptr || value->as<std::string>() == nullptr) {
      fail("tensor ", in_quotes(name), " has no dtype");
    }
    const auto found = std::ranges::find(kDtypes, *value->as<std::string>(), &Dtype::name);
    if (found == kDtypes.end()) {
      fail("tensor ", in_quotes(name), " has the unsupported dtype ", value->describe());
    }
    return found->type;
  }

  Entry read_entry(const std::string& name, const Json& value) const {
    const at::ScalarType type = read_dtype(name, value);
    std::vector<int64_t> shape = read_counts(name, value, "shape");
    const std::vector<int64_t> offsets = read_counts(name, value, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      fail("the data_offsets of tensor ", in_quotes(name), " are not a start and an end");
    }
    const std::optional<uint64_t> bytes = detail::tensor_bytes(shape, c10::elementSize(type));
    if (!bytes) {
      fail("the shape of tensor ", in_quotes(name), " overflows");
    }
    if (std::cmp_not_equal(*bytes, offsets[1] - offsets[0])) {
      fail("tensor ", in_quotes(name), " needs ", *bytes, " bytes, but its offsets span ",
           offsets[1] - offsets[0]);
    }
    return {name, type, std::move(shape), static_cast<uint64_t>(offsets[0]),
            static_cast<uint64_t>(offsets[1])};
  }

  void check_coverage(const std::vector<Entry>& sorted) const {
    const uint64_t available = file_.size() - data_start_;
    uint64_t covered = 0;
    for (const Entry& entry : sorted) {
      if (entry.begin != covered) {
        fail("tensor ", in_quotes(entry.name),
             entry.begin < covered ? " overlaps another" : " starts after a gap");
      }
      if (entry.end > available) {
        fail("the file is truncated: tensor ", in_quotes(entry.name), " ends ",
             entry.end - available, " bytes beyond it");
      }
      covered = entry.end;
    }
    if (covered != available) {
      fail("its last ", available - covered, " bytes belong to no tensor");
    }
  }

  at::Tensor read_tensor(const Entry& entry) const {
    at::Tensor tensor = at::empty(entry.shape, entry.type);
    auto* bytes = static_cast<uint8_t*>(tensor.mutable_data_ptr());
    file_.read(data_start_ + entry.begin, bytes, tensor.nbytes());
    if (entry.type == at::kBool &&
        std::any_of(bytes, bytes + tensor.nbytes(), [](uint8_t byte) { return byte > 1; })) {
      fail("the boolean tensor ", in_quotes(entry.name), " holds a value other than 0 and 1");
    }
    return tensor;
  }

  std::string name_;
  detail::InputFile file_;
  uint64_t data_start_ = 0;
};

using NamedTensor = std::pair<std::string, at::Tensor>;

std::string_view writable_dtype(const std::string& name, const at::Tensor& tensor) {
  if (name == kMetadataKey) {
    throw Error(kWrite,
                absl::StrCat("The format reserves the name ", std::string(kMetadataKey), "."));
  }
  if (!tensor.defined() || tensor.is_meta() || tensor.is_nested() ||
      tensor.layout() != at::kStrided) {
    throw Error(kWrite,
                absl::StrCat("Tensor ", in_quotes(name), " must be dense and hold values."));
  }
  const auto found = std::ranges::find(kDtypes, tensor.scalar_type(), &Dtype::type);
  if (found == kDtypes.end()) {
    throw Error(kWrite, absl::StrCat("Tensor ", in_quotes(name), " has the unsupported dtype ",
                                     c10::toString(tensor.scalar_type()), "."));
  }
  return found->name;
}

/// Padded with spaces, so that the data starts at a multiple of 8.
std::string header_text(const nlohmann::json& header) {
  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::type_error&) {
    throw Error(kWrite, "Names and metadata must be valid UTF-8.");
  }
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  if (text.size() > kMaxHeaderBytes) {
    throw Error(kWrite, absl::StrCat("The header has ", text.size(), " bytes; the format allows ",
                                     kMaxHeaderBytes, "."));
  }
  return text;
}

}  // namespace

TensorFile read_safetensors(const std::filesystem::path& path) { return Reader(path).read(); }

void write_safetensors(const std::filesystem::path& path, const TensorFile& contents) {
  nlohmann::json header = nlohmann::json::object();
  if (!contents.metadata.empty()) {
    header[kMetadataKey] = contents.metadata;
  }
  std::vector<NamedTensor> tensors(contents.tensors.begin(), contents.tensors.end());
  for (const auto& [name, tensor] : tensors) {
    const std::string_view dtype = writable_dtype(name, tensor);
    header[name] = {{"dtype", dtype}, {"shape", tensor.sizes().vec()}};
  }
  // With the widest elements first, every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedTensor& named) { return named.second.element_size(); });
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name]["data_offsets"] = {offset, offset + tensor.nbytes()};
    offset += tensor.nbytes();
  }
  const std::string text = header_text(header);
  const uint64_t length = text.size();

  detail::AtomicFile file(path, kWrite);
  file.write(&length, kLengthBytes);
  file.write(text.data(), text.size());
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    file.write(plain.const_data_ptr(), plain.nbytes());
  }
  file.commit();
}

}  // namespace netfold
