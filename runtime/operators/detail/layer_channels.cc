#include <absl/strings/str_split.h>
#include <netfold/runtime/operators/detail/channel_parts.h>
#include <netfold/runtime/operators/detail/channel_terms.h>
#include <netfold/runtime/operators/detail/formulas.h>

namespace netfold::detail {
namespace {

void convolution(const OperatorCall& call, Channels& channels) {
  const at::Tensor& weight = call.argument("weight").toTensor();
  const auto groups = integer(call.argument("groups"));
  if (!groups) {
    return;
  }
  const int64_t dim = 1 - weight.dim();
  const Axis in = channels.axis(first_input(call), dim);
  const Axis out = channels.axis(first_result(call), dim);
  if (first_input(call).dim() == weight.dim()) {
    channels.same(channels.axis(first_input(call), 0), channels.axis(first_result(call), 0));
  }
  for (const at::Tensor& bias : tensors_in(call.argument("bias"))) {
    channels.same(channels.axis(bias, 0), out);
  }
  const bool transposed = is_transposed(call);
  const Axis rows = channels.axis(weight, 0);
  channels.same(rows, transposed ? in : out);
  if (*groups > 1 && *groups == in.size) {
    if (out.size == in.size) {
      channels.same(in, out);
    } else {
      channels.link(out, in, [each = out.size / in.size](int64_t i) { return i / each; });
    }
    channels.counts({.name = "groups", .axis = in});
    channels.makes(weight, rows);
    return;
  }
  const Axis columns = channels.grouped_axis(weight, *groups);
  channels.same(columns, transposed ? out : in);
  channels.makes(weight, transposed ? columns : rows);
  channels.reads(weight, transposed ? rows : columns);
  channels.balance(in, *groups);
  channels.balance(out, *groups);
}

void einsum(const OperatorCall& call, Channels& channels) {
  const std::vector<std::string> sides =
      absl::StrSplit(compact_equation(call.argument("equation").toStringView()), "->");
  const std::vector<std::string> letters = absl::StrSplit(sides[0], ',');
  std::vector<Term> terms;
  for (const at::Tensor& tensor : tensors_in(call.argument("tensors"))) {
    terms.push_back({tensor, letters.at(terms.size())});
  }
  if (sides.size() == 2) {
    relate_terms(terms, {{first_result(call), sides[1]}}, channels);
  }
}

/// Heads go whole. With grouped queries, a key head takes all its query heads along.
void attention(const OperatorCall& call, Channels& channels) {
  const at::Tensor& result = first_result(call);
  for (const at::Tensor& tensor : tensors_in(call.arguments)) {
    for (int64_t dim = -std::min(tensor.dim(), result.dim()); dim < 0; ++dim) {
      const Axis own = channels.axis(tensor, dim);
      const Axis out = channels.axis(result, dim);
      if (dim >= -2) {
        channels.keep_whole(own, "has them as positions, or as the width of a head");
      } else if (own.size > 1 && own.size < out.size) {
        channels.link(out, own, [each = out.size / own.size](int64_t i) { return i / each; });
      } else {
        channels.same(own, out);
      }
    }
  }
}

void embedding(const OperatorCall& call, Channels& channels) {
  const Axis width = channels.axis(first_input(call), 1);
  channels.same(width, channels.axis(first_result(call), -1));
  channels.makes(first_input(call), width);
}

void layer_norm(const OperatorCall& call, Channels& channels) {
  const at::Tensor& input = first_input(call);
  const auto normalized = std::ssize(integers(call.argument("normalized_shape")));
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    if (dim < input.dim() - normalized) {
      channels.same(channels.axis(input, dim), channels.axis(first_result(call), dim));
    } else {
      channels.keep_whole(channels.axis(input, dim), "normalises across them");
    }
  }
}

/// The channels that are normalised together go together.
void group_norm(const OperatorCall& call, Channels& channels) {
  static const ChannelRule kPerChannel = channel_equation("nc*, weight:c, bias:c -> nc*");
  kPerChannel(call, channels);
  const Axis axis = channels.axis(first_input(call), 1);
  const int64_t each = axis.size / call.argument("num_groups").toInt();
  if (each == axis.size) {
    channels.keep_whole(axis, "normalises across them");
    return;
  }
  channels.link(axis, axis, [each](int64_t i) { return i - i % each; });
  channels.counts({.name = "num_groups", .axis = axis, .per = each});
}

void weight_norm(const OperatorCall& call, Channels& channels) {
  const int64_t dim = call.argument("dim").toInt();
  for (const at::Tensor& tensor :
       dim < 0 ? std::vector<at::Tensor>() : tensors_in(call.arguments)) {
    channels.same(channels.axis(tensor, dim), channels.axis(first_result(call), dim));
  }
  channels.fails_at_zero(first_input(call));
}

void prelu(const OperatorCall& call, Channels& channels) {
  broadcast(first_input(call), first_result(call), channels);
  const at::Tensor& slopes = call.argument("weight").toTensor();
  if (slopes.numel() > 1) {
    channels.same(channels.axis(slopes, 0), channels.axis(first_input(call), 1));
  }
}

void glu(const OperatorCall& call, Channels& channels) {
  const int64_t dim = named_dims(call, "dim")[0];
  same_except(first_input(call), first_result(call), dim, channels);
  const Axis out = channels.axis(first_result(call), dim);
  channels.link(channels.axis(first_input(call), dim), out,
                [size = out.size](int64_t i) { return i % size; });
}

void reduction(const OperatorCall& call, Channels& channels) {
  if (call.argument("other").isTensor()) {
    elementwise_channels(call, channels);  // `max` and `min` of two tensors.
    return;
  }
  const std::vector<int64_t> dims = named_dims(call, "dim");
  for (const int64_t dim : dims) {
    channels.reduce(channels.axis(first_input(call), dim));
  }
  for (const at::Tensor& result : tensors_in(call.results)) {
    same_except(first_input(call), result, dims, channels);
  }
}

ChannelRule failing_at_zero(ChannelRule rule, size_t argument) {
  return [rule = std::move(rule), argument](const OperatorCall& call, Channels& channels) {
    rule(call, channels);
    for (const at::Tensor& tensor : tensors_in(call.arguments[argument])) {
      channels.fails_at_zero(tensor);
    }
  };
}

void power(const OperatorCall& call, Channels& channels) {
  elementwise_channels(call, channels);
  const c10::IValue& exponent = call.argument("exponent");
  const bool smooth =
      (exponent.isInt() || exponent.isDouble()) && exponent.toScalar().toDouble() >= 1;
  if (!smooth && call.arguments[0].isTensor()) {
    channels.fails_at_zero(first_input(call));
  }
}

void declare_contractions(OperatorEntries& entries) {
  for (auto& [name, info] : entries) {
    if (info.metatype == Metatype::kConvolution && !name.contains("::")) {
      info.channels = convolution;
    }
  }
  set_channels(entries, "linear", channel_equation("...i, oi, bias:o -> ...o"));
  set_channels(entries, "mm bmm matmul linalg_matmul",
               channel_equation("...mk, ...kn -> ...mn | k, ...kn -> ...n | ...mk, k -> ...m"));
  set_channels(entries, "mv", channel_equation("mk, k -> m"));
  set_channels(entries, "addmv", channel_equation("m, mk, k -> m"));
  set_channels(entries, "addmm baddbmm",
               channel_equation("...mn, ...mk, ...kn -> ...mn | n, ...mk, ...kn -> ...mn | "
                                ", ...mk, ...kn -> ...mn"));
  set_channels(entries, "einsum", einsum);
  set_channels(entries, "scaled_dot_product_attention", attention);
  set_channels(entries, "embedding", embedding);
}

void declare_elementwise(OperatorEntries& entries) {
  for (auto& [name, info] : entries) {
    if (is_a(info.metatype, Metatype::kPointwise) || info.metatype == Metatype::kActivation ||
        info.metatype == Metatype::kDropout) {
      info.channels = elementwise_channels;
    }
  }
  set_channels(entries,
               "outer ger kron diff addr cross linalg_cross fake_quantize_per_channel_affine "
               "_fake_quantize_learnable_per_channel_affine",
               nullptr);
  set_channels(entries, "prelu", prelu);
  set_channels(entries, "glu", glu);

  declare(entries, "log log2 log10 sqrt rsqrt reciprocal logit atan2 acosh lgamma digamma",
          Metatype::kPointwise, per_output(1));
  set_channels(entries,
               "log log2 log10 sqrt rsqrt reciprocal logit atan2 arctan2 acosh arccosh lgamma "
               "digamma special_logit special_gammaln special_digamma",
               failing_at_zero(elementwise_channels, 0));
  set_channels(entries, "div divide true_divide floor_divide remainder fmod xlogy special_xlogy",
               failing_at_zero(elementwise_channels, 1));
  set_channels(entries, "addcdiv", failing_at_zero(elementwise_channels, 2));
  set_channels(entries, "pow float_power", power);
}

void declare_statistics(OperatorEntries& entries) {
  const std::string statistics = "weight:c, bias:c, running_mean:c, running_var:c";
  set_channels(entries, "batch_norm", channel_equation("_c*, " + statistics + " -> _c*"));
  set_channels(entries, "native_batch_norm _native_batch_norm_legit_no_training",
               channel_equation("_c*, " + statistics + " -> _c*, _, _"));
  set_channels(entries, "instance_norm", channel_equation("_c*, " + statistics + " -> _c*"));
  set_channels(entries, "layer_norm rms_norm", layer_norm);
  set_channels(entries, "group_norm", group_norm);
  set_channels(entries, "_weight_norm", weight_norm);
  set_channels(entries,
               "mean sum nansum nanmean prod max min amax amin argmax argmin all any var "
               "var_mean logsumexp",
               reduction);
  set_channels(entries, "std std_mean norm linalg_vector_norm", failing_at_zero(reduction, 0));
}

void declare_spatial_rules(OperatorEntries& entries) {
  for (auto& [name, info] : entries) {
    const size_t rank = name.find_first_of("123");
    if (is_a(info.metatype, Metatype::kPool) && rank != std::string::npos &&
        !name.starts_with("fractional")) {
      const std::string term = "..." + std::string(name[rank] - '0', '_');
      info.channels = channel_equation(term + "->" + term + "," + term);
    } else if (name.contains("upsample")) {
      info.channels = channel_equation("nc* -> nc*");
    }
  }
  set_channels(entries, "grid_sampler grid_sampler_2d grid_sampler_3d",
               channel_equation("nc*, n* -> nc*"));
  set_channels(entries, "torchvision::roi_align torchvision::roi_pool",
               channel_equation("_c* -> _c*, _c*"));
}

}  // namespace

void declare_layer_channels(OperatorEntries& entries) {
  declare_contractions(entries);
  declare_elementwise(entries);
  declare_statistics(entries);
  declare_spatial_rules(entries);
}

}  // namespace netfold::detail
