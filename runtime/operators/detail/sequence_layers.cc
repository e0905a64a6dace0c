#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace netfold::detail {
namespace {

/// The vectors along the last axis of a tensor.
int64_t vectors(const c10::IValue& value) {
  return elements(value) / std::max<int64_t>(value.toTensor().size(-1), 1);
}

/// Every query meets `keys` keys, masked or not. Taking the queries from the output makes broadcast
/// batches and grouped-query heads come out right.
Work attention_work(const OperatorCall& call, int64_t keys) {
  const int64_t scores = vectors(call.results[0]) * keys;
  const int64_t widths =
      call.argument("query").toTensor().size(-1) + call.argument("value").toTensor().size(-1);
  const bool masked = elements(call.argument("attn_mask")) + elements(call.argument("attn_bias")) +
                          elements(call.argument("bias")) >
                      0;
  // One more operation a score scales it, and another masks it.
  return {.macs = scores * widths, .pointwise_flops = scores * (kSoftmaxFlops + (masked ? 2 : 1))};
}

Work heads_first_work(const OperatorCall& call) {
  return attention_work(call, call.argument("key").toTensor().size(-2));
}

/// Sequences that are packed end to end count as if each were as long as the longest.
Work sequence_first_work(const OperatorCall& call) {
  const int64_t all = call.argument("key").toTensor().size(-3);
  const bool packed =
      elements(call.argument("cum_seq_k")) + elements(call.argument("cu_seqlens_k")) > 0;
  const int64_t longest = integer(call.argument("max_k"))
                              .value_or(integer(call.argument("max_seqlen_k")).value_or(all));
  return attention_work(call, packed ? longest : all);
}

OperatorInfo attention(Formula work) {
  return {.metatype = Metatype::kAttention,
          .operands = {{"query", nullptr}, {"key", nullptr}, {"value", nullptr}},
          .work = std::move(work)};
}

struct Cell {
  int64_t gates;
  /// For each hidden unit and step: the sums of the two products, the activations and the update.
  int64_t flops;
};
constexpr Cell kLstm{.gates = 4, .flops = 13};
constexpr Cell kGru{.gates = 3, .flops = 10};
constexpr Cell kElman{.gates = 1, .flops = 2};

/// Each step of each sequence uses every parameter once, whichever layer, direction or projection
/// it belongs to. `parameters` starts with an input matrix and serves `cells` cells.
Work recurrent_work(const OperatorCall& call, Cell cell, c10::ArrayRef<c10::IValue> parameters,
                    int64_t cells) {
  const int64_t steps = vectors(call.arguments[0]);
  const int64_t hidden = parameters[0].toTensor().size(0) / cell.gates;
  Work work{.pointwise_flops = steps * cells * hidden * cell.flops};
  for (const c10::IValue& parameter : parameters) {
    const bool is_matrix = parameter.isTensor() && parameter.toTensor().dim() == 2;
    (is_matrix ? work.macs : work.pointwise_flops) += steps * elements(parameter);
  }
  return work;
}

std::optional<int64_t> matrix_rows(const OperatorCall& call, size_t element) {
  const bool is_matrix = call.argument("params").toListRef()[element].toTensor().dim() == 2;
  return is_matrix ? std::optional<int64_t>(0) : std::nullopt;
}

OperatorInfo recurrent_layer(Cell cell) {
  return {.metatype = Metatype::kRecurrent,
          .operands = {{"params", matrix_rows}, {"input", nullptr}, {"data", nullptr}},
          .work = [cell](const OperatorCall& call) {
            const int64_t directions = is_true(call.argument("bidirectional")) ? 2 : 1;
            return recurrent_work(call, cell, call.argument("params").toListRef(),
                                  call.argument("num_layers").toInt() * directions);
          }};
}

OperatorInfo recurrent_cell(Cell cell) {
  return {.metatype = Metatype::kRecurrent,
          .operands = {{"w_ih", fixed_axis(0)}, {"w_hh", fixed_axis(0)}, {"input", nullptr}},
          .work = [cell](const OperatorCall& call) {
            // The input and the state come first, and the parameters follow.
            return recurrent_work(call, cell, call.arguments.slice(2), 1);
          }};
}

Work bag_work(const OperatorCall& call) {
  const int64_t values =
      elements(call.argument("indices")) * call.argument("weight").toTensor().size(1);
  return {.pointwise_flops = values * (elements(call.argument("per_sample_weights")) > 0 ? 2 : 1)};
}

OperatorInfo embedding(Formula work) {
  return {.metatype = Metatype::kEmbedding,
          .operands = {{"weight", fixed_axis(0)}},
          .work = std::move(work)};
}

/// A norm and a rescaling of each row that is looked up.
Work renorm_work(const OperatorCall& call) {
  return {.pointwise_flops =
              3 * elements(call.argument("indices")) * call.arguments[0].toTensor().size(1)};
}

}  // namespace

void declare_sequence_layers(OperatorEntries& entries) {
  declare(entries,
          "scaled_dot_product_attention _scaled_dot_product_attention_math "
          "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
          "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention "
          "_scaled_dot_product_fused_attention_overrideable",
          attention(heads_first_work));
  declare(entries, "_flash_attention_forward _efficient_attention_forward",
          attention(sequence_first_work));

  declare(entries, "lstm", recurrent_layer(kLstm));
  declare(entries, "gru", recurrent_layer(kGru));
  declare(entries, "rnn_tanh rnn_relu", recurrent_layer(kElman));
  declare(entries, "lstm_cell", recurrent_cell(kLstm));
  declare(entries, "gru_cell", recurrent_cell(kGru));
  declare(entries, "rnn_tanh_cell rnn_relu_cell", recurrent_cell(kElman));

  declare(entries, "embedding", embedding(no_work));
  declare(entries, "embedding_bag _embedding_bag _embedding_bag_forward_only", embedding(bag_work));
  declare(entries, "embedding_renorm", Metatype::kNormalization, renorm_work);
}

}  // namespace netfold::detail
