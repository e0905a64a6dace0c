#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/detail/fused.h>
#include <netfold/compression/quantization/kernels/detail/simd.h>
#include <netfold/compression/quantization/kernels/detail/threaded.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

namespace netfold::detail {
namespace {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

enum Input { kX, kScale, kZeroPoint, kInputCount };
using Inputs = std::array<at::Tensor, kInputCount>;
using Wanted = std::array<bool, kInputCount>;

// Nothing else can see the tensor's memory. A view's base, which only the view holds, is no other.
bool is_held_alone(const at::Tensor& tensor) {
  const bool is_view = tensor.is_view();
  return tensor.use_count() == 1 && tensor.storage().resizable() &&
         tensor.storage().use_count() == (is_view ? 2 : 1) &&
         (!is_view || tensor._base().use_count() == 1);
}

// `grad` with the type and layout of `x`. The strides of dimensions of size 1 do not matter.
at::Tensor laid_out_like(at::Tensor grad, const at::Tensor& x) {
  bool same = grad.scalar_type() == x.scalar_type();
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    same = same && (x.size(dim) == 1 || grad.stride(dim) == x.stride(dim));
  }
  if (same) return grad;
  return allocate_like(x).copy_(grad);
}

// The gradient of `parameter`: the sum of each channel's partial results, times `factor(channel)`.
template <class Factor>
at::Tensor gather(const std::vector<double>& partials, const at::Tensor& parameter, Factor factor) {
  at::Tensor result = allocate_like(parameter);
  float* const values = result.mutable_data_ptr<float>();
  const size_t channels = parameter.numel();
  for (size_t channel = 0; channel < channels; ++channel) {
    double sum = 0;
    for (size_t i = channel; i < partials.size(); i += channels) sum += partials[i];
    values[channel] = static_cast<float>(sum * factor(channel));
  }
  return result;
}

// Fills in the gradients of the scale and the zero point, and writes into that of x.
void differentiate_on_tiles(const at::Tensor& grad, const Inputs& inputs, Wanted wanted,
                            const Grid& grid, variable_list& result) {
  const at::Tensor& x = inputs[kX];
  const QuantizerView quantizer = view_quantizer(inputs[kScale], inputs[kZeroPoint], grid);
  const Tiling tiling(x, grid.axis);
  std::vector<double> scale_sums(wanted[kScale] ? tiling.partials() : 0);
  std::vector<double> zero_point_sums(wanted[kZeroPoint] ? tiling.partials() : 0);
  const GradientSinks sinks{wanted[kX] ? result[kX].mutable_data_ptr() : nullptr,
                            wanted[kScale] ? scale_sums.data() : nullptr,
                            wanted[kZeroPoint] ? zero_point_sums.data() : nullptr};
  const void* const x_data = x.const_data_ptr();
  const void* const grad_data = grad.const_data_ptr();
  tiling.for_each(
      [&](const Tile& tile) { differentiate_tile(tile, x_data, grad_data, quantizer, sinks); });

  const double factor = gradient_factor(x, grid.axis, grid);
  if (wanted[kScale]) {
    result[kScale] = gather(scale_sums, inputs[kScale], [&](size_t channel) {
      return (quantizer.scale[channel] < 0 ? -factor : factor) / grid.unit;
    });
  }
  if (wanted[kZeroPoint]) {
    result[kZeroPoint] =
        gather(zero_point_sums, inputs[kZeroPoint], [&](size_t) { return factor; });
  }
}

variable_list fused_gradients(Launcher launch, at::Tensor output_grad, const Inputs& inputs,
                              Wanted wanted, const Grid& grid) {
  const at::Tensor& x = inputs[kX];
  const at::Tensor grad = laid_out_like(std::move(output_grad), x);
  variable_list result(kInputCount);
  if (!launch) {
    // Fresh memory costs more in page faults than the kernel does in time.
    if (wanted[kX]) result[kX] = is_held_alone(grad) ? grad : allocate_like(x);
    differentiate_on_tiles(grad, inputs, wanted, grid, result);
    return result;
  }
  if (wanted[kX]) result[kX] = allocate_like(x);
  const at::Tensor rows = differentiate_on_threads(launch, x, inputs[kScale], inputs[kZeroPoint],
                                                   grid, grad, result[kX]);
  for (const Input input : {kScale, kZeroPoint}) {
    if (wanted[input]) result[input] = rows[input - kScale].view_as(inputs[input]);
  }
  return result;
}

// The reference's slopes are constants, so its gradients have a history through `grad` alone and
// the inputs can be detached.
variable_list composite_gradients(const at::Tensor& grad, const Inputs& inputs, const Grid& grid) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode enable(true);
  variable_list leaves;
  for (const at::Tensor& input : inputs) {
    if (input.defined()) leaves.push_back(input.detach().requires_grad_());
  }
  const at::Tensor zero_point = inputs[kZeroPoint].defined() ? leaves[kZeroPoint] : at::Tensor();
  const at::Tensor output = fake_quantize_reference(leaves[kX], leaves[kScale], zero_point, grid);
  variable_list result =
      torch::autograd::grad({output}, leaves, {grad}, create_graph, create_graph);
  result.resize(kInputCount);
  return result;
}

class FakeQuantizeBackward final : public torch::autograd::Node {
 public:
  FakeQuantizeBackward(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                       const Grid& grid)
      : Node(torch::autograd::collect_next_edges(x, scale, zero_point)),
        saved_{SavedVariable(x, /*is_output=*/false), SavedVariable(scale, /*is_output=*/false),
               SavedVariable(zero_point, /*is_output=*/false)},
        grid_(grid) {}

  std::string name() const override { return "FakeQuantizeBackward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (SavedVariable& variable : saved_) variable.reset_data();
  }

 private:
  variable_list apply(variable_list&& grads) override {
    at::Tensor grad = std::move(grads[0]);
    if (!grad.defined()) return variable_list(kInputCount);
    const Inputs inputs = unpack();
    const at::Device device = grad.device();
    const Launcher launch = launcher_for(device.type());
    if ((!launch && !device.is_cpu()) || at::GradMode::is_enabled() || operators_are_watched() ||
        !is_fusable(grad, device) || !can_fuse(inputs, device)) {
      return composite_gradients(grad, inputs, grid_);
    }
    const Wanted wanted{task_should_compute_output(kX), task_should_compute_output(kScale),
                        task_should_compute_output(kZeroPoint)};
    return fused_gradients(launch, std::move(grad), inputs, wanted, grid_);
  }

  // Saved-tensor hooks may hand back another type or layout than they were given.
  bool can_fuse(const Inputs& inputs, at::Device device) const {
    const auto is_floats = [&](const at::Tensor& tensor) {
      return !tensor.defined() || (is_fusable(tensor, device) &&
                                   tensor.scalar_type() == at::kFloat && tensor.is_contiguous());
    };
    const bool smooths_rows = grid_.smoothing.defined() && !grid_.axis;
    return is_fusable(inputs[kX], device) && inputs[kX].is_non_overlapping_and_dense() &&
           (!smooths_rows || inputs[kX].is_contiguous()) && is_floats(inputs[kScale]) &&
           is_floats(inputs[kZeroPoint]);
  }

  Inputs unpack() {
    const std::lock_guard lock(mutex_);
    return {saved_[kX].unpack(), saved_[kScale].unpack(), saved_[kZeroPoint].unpack()};
  }

  std::array<SavedVariable, kInputCount> saved_;
  Grid grid_;
};

// LibTorch holds nodes in std::shared_ptr or in c10::intrusive_ptr, depending on its version.
template <class T, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, T>) {
    return c10::make_intrusive<T>(arguments...);
  } else {
    return std::shared_ptr<T>(new T(arguments...), [](T* node) { deleteNode(node); });
  }
}

}  // namespace

void attach_backward(const at::Tensor& result, const at::Tensor& x, const at::Tensor& scale,
                     const at::Tensor& zero_point, const Grid& grid) {
  torch::autograd::set_history(result, make_node<FakeQuantizeBackward>(x, scale, zero_point, grid));
}

}  // namespace netfold::detail
