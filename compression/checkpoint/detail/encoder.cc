#include <c10/util/overloaded.h>
#include <netfold/compression/checkpoint/detail/encoder.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>

#include <nlohmann/json.hpp>

namespace netfold::detail {
namespace {

using nlohmann::ordered_json;

ordered_json convert(const Json& json) {
  return std::visit(c10::overloaded(
                        [](const Json::List& items) {
                          ordered_json list = ordered_json::array();
                          std::ranges::transform(items, std::back_inserter(list), convert);
                          return list;
                        },
                        [](const Json::Object& members) {
                          ordered_json object = ordered_json::object();
                          for (const auto& [key, value] : members) {
                            object[key] = convert(value);
                          }
                          return object;
                        },
                        [](const auto& plain) { return ordered_json(plain); }),
                    json.value);
}

std::vector<std::pair<std::string, at::Tensor>> tensors_of(const Hook& hook) {
  auto tensors = hook.named_parameters().pairs();
  std::ranges::copy(hook.named_buffers().pairs(), std::back_inserter(tensors));
  return tensors;
}

Fields describe(const Hook& hook) {
  const auto* savable = dynamic_cast<const Savable*>(&hook);
  if (savable == nullptr) {
    throw Error("save", "an algorithm depends on a hook of your own, which cannot be saved.");
  }
  Saved saved = savable->saved();
  for (auto& [name, tensor] : tensors_of(hook)) {
    saved.fields.add({name, tensor});
  }
  std::vector<std::string> frozen;
  for (const auto& parameter : hook.named_parameters()) {
    if (!parameter->requires_grad()) {
      frozen.push_back(parameter.key());
    }
  }
  return {{"type", saved.type}, {"fields", std::move(saved.fields)}, {"frozen", frozen}};
}

}  // namespace

Encoder::Encoder(TensorFile& file, std::span<const InsertionCommand> commands) : file_(file) {
  for (const auto& [key, hook] : stateful_hooks(commands)) {
    for (const auto& [name, tensor] : tensors_of(*hook)) {
      keys_.emplace(tensor.unsafeGetTensorImpl(), absl::StrCat(kHooksModule, ".", key, ".", name));
    }
  }
}

void Encoder::write(const std::string& entry, const Fields& fields) { put(entry, encode(fields)); }

void Encoder::write_hooks(const std::string& entry, const Fields& fields) {
  Json json = encode(fields);
  Json& described = json["hooks"] = Json::array();
  // A hook may bring in others.
  while (described.size() < hooks_.size()) {
    described.push_back(encode(describe(*hooks_[described.size()])));
  }
  put(entry, json);
}

void Encoder::put(const std::string& entry, const Json& json) {
  try {
    file_.metadata[entry] = json.dump();
  } catch (const Json::type_error&) {
    throw Error("save", "the names of modules, weights and hooks must be valid UTF-8.");
  }
}

std::string Encoder::add(const at::Tensor& tensor) {
  const auto [key, unnamed] = keys_.try_emplace(tensor.unsafeGetTensorImpl());
  if (unnamed) {
    key->second = absl::StrCat(kHooksModule, ".tensors.", unnamed_.size());
    unnamed_.push_back(tensor);
  }
  file_.tensors.emplace(key->second, tensor.detach());
  return key->second;
}

Encoder::Json Encoder::encode(const Fields& fields) {
  Json object = Json::object();
  for (const auto& [key, value] : fields.fields()) {
    if (Json encoded = encode(value); !encoded.is_null()) {
      object[key] = std::move(encoded);
    }
  }
  return object;
}

Encoder::Json Encoder::encode(const Fields::Field::Value& value) {
  return std::visit(
      c10::overloaded([](std::monostate) { return Json(); },
                      [](double number) {
                        return std::isfinite(number) ? Json(number)
                                                     : Json(std::isnan(number) ? "nan"
                                                            : number < 0       ? "-inf"
                                                                               : "inf");
                      },
                      [](const ConfigSection& section) {
                        return section.json() != nullptr ? convert(*section.json())
                                                         : Json::object();
                      },
                      [this](const at::Tensor& tensor) {
                        return tensor.defined() ? Json(add(tensor)) : Json();
                      },
                      [this](const std::shared_ptr<Hook>& hook) {
                        if (hook && positions_.emplace(hook.get(), hooks_.size()).second) {
                          hooks_.push_back(hook);
                        }
                        return hook ? Json(positions_[hook.get()]) : Json();
                      },
                      [this](const Fields& fields) { return encode(fields); },
                      [this](const std::vector<Fields>& items) {
                        Json list = Json::array();
                        for (const Fields& item : items) {
                          list.push_back(encode(item));
                        }
                        return list;
                      },
                      [](const auto& plain) { return Json(plain); }),
      value);
}

}  // namespace netfold::detail
