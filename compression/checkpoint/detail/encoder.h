#pragma once

#include <absl/container/flat_hash_map.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/checkpoint/saved.h>

#include <nlohmann/json_fwd.hpp>
#include <span>

namespace netfold::detail {

/// Writes Fields into a file's metadata as JSON. A tensor becomes its key in the file, and a hook
/// its position in hooks().
class Encoder {
 public:
  /// The tensors of these commands' hooks get the keys that they have in the network's state.
  Encoder(TensorFile& file, std::span<const InsertionCommand> commands);

  void write(const std::string& entry, const Fields& fields);
  /// The same, with a description of every hook that any entry holds. Call it last.
  void write_hooks(const std::string& entry, const Fields& fields);

  const std::vector<std::shared_ptr<Hook>>& hooks() const { return hooks_; }

 private:
  using Json = nlohmann::ordered_json;

  Json encode(const Fields& fields);
  Json encode(const Fields::Field::Value& value);
  std::string add(const at::Tensor& tensor);
  void put(const std::string& entry, const Json& json);

  TensorFile& file_;
  absl::flat_hash_map<const c10::TensorImpl*, std::string> keys_;
  /// Held, so that no other tensor takes an address in `keys_`.
  std::vector<at::Tensor> unnamed_;
  std::vector<std::shared_ptr<Hook>> hooks_;
  absl::flat_hash_map<const Hook*, size_t> positions_;
};

}  // namespace netfold::detail
