#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <netfold/deploy/detail/onnx/converters.h>

#include <numeric>

namespace netfold::detail::flat {
namespace {

/// The 2 of "max_pool2d".
size_t spatial_rank(const Conversion& call) {
  const std::string_view name = call.step.name();
  const size_t rank = name[name.size() - 2] - '0';
  TORCH_CHECK(call.input().shape.size() == rank + 2, "its input has no batch dimension");
  return rank;
}

Name pool(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const size_t rank = spatial_rank(call);
  const bool averages = step.name().starts_with("avg");
  TORCH_CHECK(step["divisor_override"].none(), "it overrides the divisor");
  const Integers kernel = step["kernel_size"].integers(rank);
  const Integers stride = step["stride"].list().empty() ? kernel : step["stride"].integers(rank);
  const Integers dilation = averages ? Integers(rank, 1) : step["dilation"].integers(rank);
  const Integers padding = step["padding"].integers(rank);
  // Runtimes disagree about ceil_mode, so the windows that it adds are spelled as padding.
  Integers extra(rank);
  for (size_t axis = 0; step["ceil_mode"].flag() && axis < rank; ++axis) {
    const int64_t reach = (Arg(call.result().shape[axis + 2]).integer() - 1) * stride[axis] +
                          dilation[axis] * (kernel[axis] - 1) + 1;
    extra[axis] = std::max<int64_t>(
        0, reach - Arg(call.input().shape[axis + 2]).integer() - 2 * padding[axis]);
  }
  const auto is_zero = [](const Integers& sizes) { return std::ranges::max(sizes) == 0; };
  bool counts_padding = averages && step["count_include_pad"].flag() && !is_zero(padding);
  Name x = call.self();
  Integers pads = padding;
  if (counts_padding && !is_zero(extra)) {
    Integers margins(2 * (rank + 2));
    std::ranges::copy(padding, margins.begin() + 2);
    std::ranges::copy(padding, margins.end() - std::ssize(padding));
    x = onnx("Pad", {x, onnx.sizes(margins)});
    pads.assign(rank, 0);
    counts_padding = false;
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    pads.push_back(pads[axis] + extra[axis]);
  }
  OnnxAttributes attributes{{"kernel_shape", kernel}, {"strides", stride}, {"pads", pads}};
  if (averages) {
    attributes["count_include_pad"] = counts_padding ? 1 : 0;
  } else {
    attributes["dilations"] = dilation;
  }
  return onnx(averages ? "AveragePool" : "MaxPool", {x}, attributes);
}

/// Windows of unequal sizes, as a product with a matrix along each axis.
Name average_unevenly(const Conversion& call, const Integers& from, const Integers& to) {
  Name x = call.self();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const at::Tensor shares = at::zeros({from[axis], to[axis]}, call.result().dtype);
    for (int64_t window = 0; window < to[axis]; ++window) {
      const int64_t start = window * from[axis] / to[axis];
      const int64_t end = ((window + 1) * from[axis] + to[axis] - 1) / to[axis];
      shares.select(1, window).slice(0, start, end).fill_(1.0 / static_cast<double>(end - start));
    }
    Integers order(from.size() + 2);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[axis + 2], order.back());
    x = call.onnx.transpose(
        call.onnx("MatMul", {call.onnx.transpose(x, order), call.onnx.constant(shares)}), order);
  }
  return x;
}

Names adaptive_pool(const Conversion& call) {
  const size_t rank = spatial_rank(call);
  const bool averages = call.step.name().contains("avg");
  TORCH_CHECK(averages || call.onnx.wiring.readers(call.step.results[1]).empty(),
              "its indices are used");
  const auto with_indices = [&](const Name& values) {
    return averages ? Names{values} : Names{values, ""};
  };
  const Integers to = call.step["output_size"].integers(rank);
  if (to == Integers(rank, 1)) {
    return with_indices(call.onnx(averages ? "GlobalAveragePool" : "GlobalMaxPool", {call.self()}));
  }
  const Integers from =
      Arg(Dimensions(call.input().shape.begin() + 2, call.input().shape.end())).integers();
  Integers kernel;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (from[axis] % to[axis] != 0) {
      TORCH_CHECK(averages, "its windows differ in size");
      return {average_unevenly(call, from, to)};
    }
    kernel.push_back(from[axis] / to[axis]);
  }
  return with_indices(call.onnx(averages ? "AveragePool" : "MaxPool", {call.self()},
                                {{"kernel_shape", kernel}, {"strides", kernel}}));
}

Name resize(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const size_t rank = spatial_rank(call);
  const bool nearest = step.name().starts_with("upsample_nearest");
  const bool aligns = step["align_corners"] == Arg(true);
  const OnnxAttributes attributes{
      {"mode", nearest ? "nearest" : (step.is("upsample_bicubic2d") ? "cubic" : "linear")},
      {"coordinate_transformation_mode",
       nearest ? "asymmetric" : (aligns ? "align_corners" : "half_pixel")},
      {"nearest_mode", "floor"}};
  // Where factors are given, they decide the coordinates, and not the sizes that were rounded from
  // them.
  std::vector<float> factors{1, 1};
  for (size_t i = 2; i < step.args.size(); ++i) {
    step.args[i].for_each<double>(
        [&](double factor) { factors.push_back(static_cast<float>(factor)); });
  }
  if (factors.size() == rank + 2 && !aligns) {
    return onnx("Resize", {call.self(), "", onnx.constant(at::tensor(factors))}, attributes);
  }
  return onnx("Resize", {call.self(), "", "", onnx.sizes(call.result().shape)}, attributes);
}

}  // namespace

void add_spatial(Converters& table) {
  table.add("max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d", pool);
  table.add(
      "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
      "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
      adaptive_pool);
  table.add(
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d "
      "upsample_bilinear2d "
      "upsample_trilinear3d upsample_bicubic2d",
      resize);
}

}  // namespace netfold::detail::flat
