#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/checkpoint/safetensors.h>

namespace netfold::detail {

/// Reads what an Encoder wrote. Tensors and hooks are made when they are first asked for.
class Decoder : public Restored::Source {
 public:
  /// `hooks` stand for the Encoder's, where the file describes none.
  Decoder(const TensorFile& file, at::Device device, std::vector<std::shared_ptr<Hook>> hooks = {})
      : file_(file), device_(device), hooks_(std::move(hooks)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  Restored read(const std::string& entry);
  void describe_hooks(std::vector<Restored> descriptions);

  at::Tensor tensor(const std::string& key) override;
  std::shared_ptr<Hook> hook(int64_t index) override;

 private:
  const TensorFile& file_;
  at::Device device_;
  std::map<std::string, at::Tensor> tensors_;
  std::vector<Restored> descriptions_;
  std::vector<std::shared_ptr<Hook>> hooks_;
  int depth_ = 0;
};

}  // namespace netfold::detail
