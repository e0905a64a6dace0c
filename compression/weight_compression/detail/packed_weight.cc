#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/weight_compression/detail/float_product.h>
#include <netfold/compression/weight_compression/detail/linear_call.h>
#include <netfold/compression/weight_compression/detail/packed_weight.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/tap.h>

namespace netfold::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Keeps the packed form for the backward pass, where autograd would keep the floats.
class DequantizedProduct : public torch::autograd::Function<DequantizedProduct> {
 public:
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const PackedMatrix& matrix) {
    context->saved_data["parts"] =
        std::tuple(matrix.codes, matrix.scales, matrix.zero_points, int64_t{matrix.bits},
                   matrix.group_size, matrix.columns);
    return float_product(x, matrix.dequantized().to(x.scalar_type()));
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const c10::ArrayRef<c10::IValue> parts = context->saved_data["parts"].toTupleRef().elements();
    const PackedMatrix matrix{.bits = static_cast<int>(parts[3].toInt()),
                              .group_size = parts[4].toInt(),
                              .columns = parts[5].toInt(),
                              .codes = parts[0].toTensor(),
                              .scales = parts[1].toTensor(),
                              .zero_points = parts[2].toTensor()};
    return {gradients[0].mm(matrix.dequantized().to(gradients[0].scalar_type())), at::Tensor()};
  }
};

/// The operators are being written down, to run later on other sizes and machines.
bool is_captured() { return current_tap() != nullptr || at::tracer::impl::is_dispatch_enabled(); }

}  // namespace

PackedWeight::PackedWeight(PackedMatrix matrix) : matrix_(std::move(matrix)) {
  for (const auto& [name, tensor] :
       {std::pair("codes", matrix_.codes), std::pair("scales", matrix_.scales),
        std::pair("zero_points", matrix_.zero_points), std::pair("factors", matrix_.factors),
        std::pair("offsets", matrix_.offsets)}) {
    if (tensor.defined()) {
      register_buffer(name, tensor);
    }
  }
}

std::shared_ptr<Hook> PackedWeight::restore(const Restored& saved) {
  const auto bits = static_cast<int>(saved.integer("bits", {.min = 3, .max = 8}));
  if (bits > 4 && bits < 8) {
    saved.fail("bits", "must be 8, 4 or 3");
  }
  const int64_t columns = saved.integer("columns", {.min = 1, .max = 1e12});
  const PackedMatrix matrix{
      bits,
      saved.integer("group_size", {.min = 1, .max = static_cast<double>(columns)}),
      columns,
      saved.tensor("codes", bits == 8 ? at::kChar : at::kByte),
      saved.tensor("scales", at::kBFloat16),
      saved.tensor("zero_points", at::kChar),
      saved.optional_tensor("factors", at::kFloat),
      saved.optional_tensor("offsets", at::kFloat)};
  const auto require = [&](const char* key, const at::Tensor& tensor, at::IntArrayRef sizes) {
    if (tensor.defined() && tensor.sizes() != sizes) {
      saved.fail(key, c10::str("has the shape ", tensor.sizes(), " instead of ", sizes));
    }
  };
  const int64_t rows = matrix.codes.dim() > 0 ? std::max<int64_t>(matrix.rows(), 1) : 1;
  const int64_t groups = groups_in(columns, matrix.group_size);
  require("codes", matrix.codes, {rows, packed_bytes(columns, bits)});
  require("scales", matrix.scales, {rows, groups});
  require("zero_points", matrix.zero_points, {rows, groups});
  require("factors", matrix.factors, {columns});
  require("offsets", matrix.offsets, {columns});
  return std::make_shared<PackedWeight>(matrix);
}

Saved PackedWeight::saved() const {
  return {
      kType,
      {{"bits", matrix_.bits}, {"group_size", matrix_.group_size}, {"columns", matrix_.columns}}};
}

std::shared_ptr<Hook> PackedWeight::copy() const {
  PackedMatrix copy = matrix_;
  for (at::Tensor* tensor :
       {&copy.codes, &copy.scales, &copy.zero_points, &copy.factors, &copy.offsets}) {
    *tensor = tensor->defined() ? tensor->clone() : at::Tensor();
  }
  return std::make_shared<PackedWeight>(std::move(copy));
}

at::Tensor PackedWeight::unpacked_for(std::string_view op) const {
  const at::Tensor whole = matrix_.restored(matrix_.dequantized());
  return takes_transposed(op) ? whole.t() : whole;
}

at::Tensor PackedWeight::rewrite(const c10::FunctionSchema& schema,
                                 std::span<c10::IValue> arguments) {
  const LinearCall call(schema, arguments);
  std::array sizes{matrix_.rows(), matrix_.columns};
  if (takes_transposed(call.op())) {
    std::swap(sizes[0], sizes[1]);
  }
  if (call.weight().sizes() != at::IntArrayRef(sizes)) {
    throw Error("Network",
                c10::str(schema.name(), " was given a weight of the shape ", call.weight().sizes(),
                         ", but its packed form has the shape ", at::IntArrayRef(sizes),
                         ". Leave the layer out of weight_compression with ignored_scopes."));
  }
  if (!call.is_ordinary()) {
    call.replace_weight(unpacked_for(call.op()).to(call.weight().scalar_type()));
    return {};
  }
  const at::ScalarType dtype = call.result_dtype();
  return call.op() == "embedding" ? look_up(call.input()).to(dtype)
                                  : call.completed(product(call.input().to(dtype)));
}

at::Tensor PackedWeight::look_up(const at::Tensor& indices) const {
  return matrix_.restored(is_captured() ? at::embedding(matrix_.dequantized(), indices)
                                        : matrix_.select(indices).dequantized());
}

at::Tensor PackedWeight::product(const at::Tensor& x) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::ScalarType dtype = x.scalar_type();
  const at::Tensor result =
      multiply(matrix_.factors.defined() ? x.mul(matrix_.factors).to(dtype) : x);
  return matrix_.offsets.defined() ? result.add(x.matmul(matrix_.offsets.to(dtype).unsqueeze(1)))
                                   : result;
}

at::Tensor PackedWeight::multiply(const at::Tensor& x) {
  if (is_captured()) {
    return at::linear(x, matrix_.dequantized().to(x.scalar_type()));
  }
  const at::Tensor rows = x.reshape({-1, matrix_.columns});
  const bool runs_packed = rows.size(0) > 0 && rows.size(0) <= PackedKernel::kMostRows &&
                           x.is_cpu() && x.scalar_type() != at::kDouble &&
                           !(at::GradMode::is_enabled() && x.requires_grad()) &&
                           PackedKernel::suits(matrix_);
  at::DimVector sizes(x.sizes());
  sizes.back() = matrix_.rows();
  return (runs_packed ? kernel()->multiply(rows) : DequantizedProduct::apply(rows, matrix_))
      .view(sizes);
}

std::shared_ptr<const PackedKernel> PackedWeight::kernel() {
  const std::array watched{&matrix_.codes, &matrix_.scales, &matrix_.zero_points};
  const std::scoped_lock lock(mutex_);
  if (!std::ranges::equal(stamps_, watched, [](const Stamp& stamp, const at::Tensor* tensor) {
        return stamp.holds(*tensor);
      })) {
    const c10::InferenceMode normal(false);
    stamps_.clear();
    kernel_ = std::make_shared<PackedKernel>(matrix_);
    for (const at::Tensor* tensor : watched) {
      if (std::optional<Stamp> stamp = Stamp::take(*tensor)) {
        stamps_.push_back(std::move(*stamp));
      }
    }
  }
  return kernel_;
}

}  // namespace netfold::detail
