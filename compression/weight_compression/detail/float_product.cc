#include <ATen/Context.h>
#include <ATen/ops/linear.h>
#include <netfold/compression/weight_compression/detail/float_product.h>
#include <torch/library.h>

namespace netfold::detail {
namespace {

at::Tensor multiply(const at::Tensor& x, const at::Tensor& weight) {
  static const auto op = c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  // Other layouts take oneDNN's slow reference code.
  const bool is_dense = weight.is_contiguous() || weight.t().is_contiguous();
  if (!op || !at::globalContext().userEnabledMkldnn() || !x.is_cpu() || !is_dense ||
      x.scalar_type() != at::kFloat || x.dim() < 2 || x.numel() == 0) {
    return at::linear(x, weight);
  }
  c10::Stack stack{x, weight, {}, "none", c10::List<std::optional<at::Scalar>>(), {}};
  op->callBoxed(stack);
  return stack[0].toTensor();
}

TORCH_LIBRARY_FRAGMENT(netfold, library) {
  library.def("float_product(Tensor self, Tensor weight) -> Tensor", &multiply);
}

}  // namespace

at::Tensor float_product(const at::Tensor& x, const at::Tensor& weight) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("netfold::float_product", "")
                             .typed<decltype(multiply)>();
  return op.call(x, weight);
}

}  // namespace netfold::detail
