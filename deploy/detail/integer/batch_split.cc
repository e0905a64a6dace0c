#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/deploy/detail/integer/batch_split.h>
#include <netfold/runtime/operators/operator_table.h>

namespace netfold::detail::flat {
namespace {

/// About what a core's own cache holds.
constexpr double kCacheBytes = 1 << 20;
/// Bytes of weights that may be read again for each value that the layers compute from them.
constexpr double kWeightsForEachValue = 4;

bool follows_batch(const Size& size) { return size.batch != 0 || size.both != 0; }

/// The batch is its first dimension, and no part of another.
bool is_batched(const Value& value) {
  return value.rank() > 0 && value.shape[0] == kBatch &&
         std::none_of(value.shape.begin() + 1, value.shape.end(), follows_batch);
}

/// For a step whose results are batched: each of their samples depends on that sample alone.
bool keeps_samples_apart(const FlatProgram& program, const Step& step) {
  const Value& result = program[step.result()];
  const Metatype type = operator_info(step.op.schema()).metatype;
  const std::vector<ValueId> inputs = step.inputs();
  const auto batched = [&](ValueId id) { return is_batched(program[id]); };
  if (step.is("reshape expand full")) {
    return !step["fill_value"].is<Size>() || step["fill_value"].size().fixed();
  }
  if (!step.is_fixed() || inputs.empty()) {
    return false;
  }
  if (step.is("cat slice select softmax log_softmax")) {
    return program[inputs[0]].wrap(step["dim"].integer()) != 0;
  }
  if (step.is("scaled_dot_product_attention matmul bmm")) {
    return std::ranges::all_of(inputs,
                               [&](ValueId id) { return !batched(id) || program[id].rank() > 2; });
  }
  if (step.is("embedding")) {
    return !batched(inputs[0]);
  }
  if (step.is("convolution linear layer_norm group_norm batch_norm permute mean sum") ||
      step.is(kQuantize) || step.is(kDequantize) || is_a(type, Metatype::kPool)) {
    return step["training"] != Arg(true) && result.rank() > 1 &&
           std::none_of(inputs.begin() + 1, inputs.end(), batched);
  }
  return step.is("to relu gelu silu hardswish hardsigmoid hardtanh where masked_fill") ||
         step.op.hasTag(at::Tag::pointwise);
}

bool is_separable(const FlatProgram& program) {
  const auto batched = [&](ValueId id) { return is_batched(program[id]); };
  const auto is_separate = [&](const Step& step) {
    if (std::ranges::all_of(step.results, batched)) {
      return keeps_samples_apart(program, step);
    }
    bool shared = !step.is_random() && std::ranges::none_of(step.inputs(), batched);
    for (const Arg& arg : step.args) {
      arg.for_each<Size>([&](const Size& size) { shared = shared && !follows_batch(size); });
    }
    return shared;
  };
  return std::ranges::all_of(program.inputs, batched, &Terminal::value) &&
         std::ranges::all_of(program.outputs, batched, &Terminal::value) &&
         std::ranges::all_of(program.steps, is_separate);
}

}  // namespace

BatchSplit::BatchSplit(const FlatProgram& program) {
  if (!is_separable(program)) {
    return;
  }
  for (const Step& step : program.steps) {
    if (step.is("convolution linear") && is_batched(program[step.result()])) {
      layer_shapes_.push_back(program[step.result()].shape);
    }
  }
  for (const Value& value : program.values) {
    weight_bytes_ += value.constant.defined() ? static_cast<int64_t>(value.constant.nbytes()) : 0;
  }
}

BatchSplit::Parts BatchSplit::plan(Sizes sizes, int64_t threads) const {
  if (layer_shapes_.empty() || sizes.batch < std::max<int64_t>(threads, 2)) {
    return {};
  }
  double largest = 1;
  double total = 0;
  for (const Dimensions& shape : layer_shapes_) {
    double values = 1;
    for (const Size& size : shape) {
      values *= static_cast<double>(size.at({1, sizes.sequence}));
    }
    largest = std::max(largest, values);
    total += values;
  }
  const auto each_round = static_cast<int64_t>(std::max(1.0, kCacheBytes / largest)) * threads;
  const int64_t samples =
      std::max<int64_t>(1, sizes.batch / (threads * ((sizes.batch - 1) / each_round + 1)));
  const int64_t count = sizes.batch / (samples * threads) * threads;
  const bool pays = kWeightsForEachValue * total * static_cast<double>(samples) >=
                    static_cast<double>(weight_bytes_);
  return pays && count > 1 ? Parts{count, samples} : Parts();
}

}  // namespace netfold::detail::flat
