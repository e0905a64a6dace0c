#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/formulas.h>

namespace netfold::detail {
namespace {

std::optional<int64_t> filter_axis(const OperatorCall& call, size_t /*element*/) {
  return is_transposed(call) ? 1 : 0;
}

/// One slice of the weight is applied for each output element, or for each input element when the
/// convolution is transposed.
Work convolution_work(const OperatorCall& call) {
  const int64_t slice = trailing_elements(call.argument("weight").toTensor(), 1);
  const int64_t uses = elements(is_transposed(call) ? call.arguments[0] : call.results[0]);
  return {.macs = uses * slice, .pointwise_flops = bias_flops(call, call.argument("bias"))};
}

Metatype convolution_subtype(const OperatorCall& call) {
  if (is_transposed(call)) {
    return Metatype::kTransposedConvolution;
  }
  const at::Tensor& input = call.arguments[0].toTensor();
  const at::Tensor& weight = call.argument("weight").toTensor();
  // Counting from the end finds the channels of batched and unbatched inputs alike.
  if (input.size(1 - weight.dim()) == weight.size(1)) {
    return Metatype::kConvolution;
  }
  return weight.size(1) == 1 ? Metatype::kDepthwiseConvolution : Metatype::kGroupedConvolution;
}

OperatorInfo convolution(const char* input) {
  return {.metatype = Metatype::kConvolution,
          .operands = {{"weight", filter_axis}, {input, nullptr}},
          .work = convolution_work,
          .subtype = convolution_subtype};
}

/// The weight is laid out as kernel, input channels, output channels.
Work time_batch_channel_work(const OperatorCall& call) {
  const at::Tensor& weight = call.argument("weight").toTensor();
  const int64_t outputs = elements(call.results[0]);
  return {.macs = outputs * weight.size(0) * weight.size(1), .pointwise_flops = outputs};
}

/// Every tap of every input channel is first sampled bilinearly: four products and three sums.
Work deformable_work(const OperatorCall& call) {
  const at::Tensor& output = call.results[0].toTensor();
  const int64_t taps = output.size(0) * trailing_elements(output, 2) *
                       call.arguments[0].toTensor().size(1) *
                       trailing_elements(call.argument("weight").toTensor(), 2);
  Work work = convolution_work(call);
  work.pointwise_flops += taps * (is_true(call.argument("use_mask")) ? 8 : 7);
  return work;
}

}  // namespace

void declare_convolutions(OperatorEntries& entries) {
  declare(entries,
          "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution "
          "_convolution _convolution_mode convolution_overrideable _nnpack_spatial_convolution",
          convolution("input"));
  declare(entries,
          "mkldnn_convolution cudnn_convolution cudnn_convolution_transpose miopen_convolution "
          "miopen_convolution_transpose miopen_depthwise_convolution thnn_conv2d "
          "_slow_conv2d_forward slow_conv3d slow_conv3d_forward slow_conv_dilated2d "
          "slow_conv_dilated3d slow_conv_transpose2d slow_conv_transpose3d _conv_depthwise2d "
          "conv_depthwise3d",
          convolution("self"));
  declare(entries, "conv_tbc",
          {.metatype = Metatype::kConvolution,
           .operands = {{"weight", fixed_axis(2)}, {"self", nullptr}},
           .work = time_batch_channel_work});

  OperatorInfo deformable = convolution("input");
  deformable.work = deformable_work;
  declare(entries, "torchvision::deform_conv2d", deformable);
}

}  // namespace netfold::detail
