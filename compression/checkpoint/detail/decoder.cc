#include <netfold/compression/checkpoint/detail/decoder.h>
#include <netfold/compression/checkpoint/detail/restorers.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>

namespace netfold::detail {

Restored Decoder::read(const std::string& entry) {
  const auto found = file_.metadata.find(entry);
  if (found == file_.metadata.end()) {
    throw Error("config", "its metadata lacks " + entry + ".");
  }
  auto json = std::make_shared<const Json>(
      parse_json(found->second, {.function = "config", .source = entry}));
  if (json->as<Json::Object>() == nullptr) {
    throw Error("config", entry + " is no JSON object.");
  }
  return {{std::move(json), entry}, *this};
}

void Decoder::describe_hooks(std::vector<Restored> descriptions) {
  descriptions_ = std::move(descriptions);
  hooks_.resize(descriptions_.size());
}

at::Tensor Decoder::tensor(const std::string& key) {
  const auto found = file_.tensors.find(key);
  if (found == file_.tensors.end()) {
    return {};
  }
  at::Tensor& tensor = tensors_[key];
  tensor = tensor.defined() ? tensor : found->second.to(device_).detach();
  return tensor;
}

std::shared_ptr<Hook> Decoder::hook(int64_t index) {
  // Hooks may hold hooks. This also ends a cycle.
  constexpr int kMaxDepth = 8;
  if (index < 0 || index >= std::ssize(hooks_) || depth_ == kMaxDepth) {
    return nullptr;
  }
  if (!hooks_[index]) {
    const Restored& saved = descriptions_[index];
    ++depth_;
    hooks_[index] = restore_hook(saved.string("type"), saved.child("fields"));
    --depth_;
    const std::vector<std::string> frozen = saved.strings("frozen");
    for (const auto& parameter : hooks_[index]->named_parameters()) {
      parameter->requires_grad_(!std::ranges::contains(frozen, parameter.key()));
    }
  }
  return hooks_[index];
}

}  // namespace netfold::detail
