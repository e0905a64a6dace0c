#include <netfold/runtime/hooks/hook.h>

namespace netfold::detail {
namespace {

class FunctionHook : public Hook {
 public:
  FunctionHook(std::function<at::Tensor(const at::Tensor&)> function,
               std::shared_ptr<torch::nn::Module> owned)
      : function_(std::move(function)) {
    if (owned) {
      register_module("module", std::move(owned));
    }
  }

  at::Tensor forward(const at::Tensor& tensor) override { return function_(tensor); }

 private:
  std::function<at::Tensor(const at::Tensor&)> function_;
};

}  // namespace

std::shared_ptr<Hook> function_hook(std::function<at::Tensor(const at::Tensor&)> function,
                                    std::shared_ptr<torch::nn::Module> owned) {
  return std::make_shared<FunctionHook>(std::move(function), std::move(owned));
}

}  // namespace netfold::detail
