#include <ATen/autocast_mode.h>
#include <netfold/compression/weight_compression/detail/linear_call.h>
#include <netfold/graph/error.h>

namespace netfold::detail {

bool takes_transposed(std::string_view op) { return op != "linear" && op != "embedding"; }

LinearCall::LinearCall(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments)
    : op_(std::string_view(schema.name()).substr(schema.name().find("::") + 2)),
      is_overload_(!schema.overload_name().empty()),
      arguments_(arguments) {
  if (op_ != "linear" && op_ != "addmm" && op_ != "mm" && op_ != "matmul" && op_ != "embedding") {
    throw Error("Network", schema.name() + " cannot run on a packed weight.");
  }
  weight_ = &arguments[op_ == "embedding" ? 0 : (op_ == "addmm" ? 2 : 1)];
}

const at::Tensor& LinearCall::input() const {
  return arguments_[op_ == "embedding" || op_ == "addmm" ? 1 : 0].toTensor();
}

bool LinearCall::is_autocast() const {
  const at::DeviceType device = input().device().type();
  return at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device) &&
         input().is_floating_point() && input().scalar_type() != at::kDouble;
}

bool LinearCall::is_ordinary() const {
  const at::Tensor& x = input();
  if (is_overload_ || x.layout() != at::kStrided || x.is_nested()) {
    return false;
  }
  return op_ == "embedding" ||
         ((op_ == "addmm" || op_ == "mm" ? x.dim() == 2 : x.dim() > 0) && weight().dim() == 2 &&
          x.size(-1) == weight().size(takes_transposed(op_) ? 0 : 1) &&
          (x.scalar_type() == weight().scalar_type() || is_autocast()));
}

at::ScalarType LinearCall::result_dtype() const {
  return is_autocast() ? at::autocast::get_autocast_dtype(input().device().type())
                       : weight().scalar_type();
}

at::Tensor LinearCall::completed(const at::Tensor& product) const {
  const auto addend = [&](size_t index) {
    return arguments_[index].toTensor().to(product.scalar_type());
  };
  if (op_ == "addmm") {
    const at::Scalar beta = arguments_[3].toScalar();
    const at::Scalar alpha = arguments_[4].toScalar();
    const at::Tensor scaled = alpha.equal(1) ? product : product.mul(alpha);
    return beta.equal(0) ? scaled : scaled.add(addend(0), beta);
  }
  const bool has_bias =
      op_ == "linear" && arguments_[2].isTensor() && arguments_[2].toTensor().defined();
  return has_bias ? product.add(addend(2)) : product;
}

}  // namespace netfold::detail
