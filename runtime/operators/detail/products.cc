#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/einsum.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace netfold::detail {
namespace {

/// A factor whose output channels are `distance` axes from its end. A vector is summed over whole,
/// so it has no such axis.
Operand factor(const char* name, int64_t distance) {
  return {name, [=](const OperatorCall& call, size_t /*element*/) -> std::optional<int64_t> {
            const int64_t rank = call.argument(name).toTensor().dim();
            return rank < 2 ? std::nullopt : std::optional(rank - distance);
          }};
}

Operand rows_of(const char* name) { return factor(name, 2); }
Operand columns_of(const char* name) { return factor(name, 1); }

int64_t last_size(const c10::IValue& value) {
  const at::Tensor& tensor = value.toTensor();
  return tensor.dim() == 0 ? 1 : tensor.size(-1);
}

/// Each output element sums over the last axis of `left`, and `addend` is added where it is given.
OperatorInfo product(Operand weight, Operand input, const char* left, const char* addend = "bias") {
  return {.metatype = Metatype::kProduct,
          .operands = {std::move(weight), std::move(input)},
          .work = [=](const OperatorCall& call) {
            return Work{.macs = elements(call.results[0]) * last_size(call.argument(left)),
                        .pointwise_flops = bias_flops(call, call.argument(addend))};
          }};
}

OperatorInfo matrix_product(const char* left, const char* right, const char* addend = "bias") {
  return product(columns_of(right), rows_of(left), left, addend);
}

OperatorInfo with_work(OperatorInfo info, Formula work) {
  info.work = std::move(work);
  return info;
}

/// Adds `flops` for each output element to what `info` counts.
OperatorInfo with_epilogue(const OperatorInfo& info, int64_t flops) {
  return with_work(info, [flops, inner = info.work](const OperatorCall& call) {
    return inner(call) += per_output(flops)(call);
  });
}

Work summed_batch_work(const OperatorCall& call) {
  return {.macs = elements(call.argument("batch1")) * last_size(call.argument("batch2")),
          .pointwise_flops = elements(call.results[0])};
}

/// Offsets share out the rows, the columns or, between two matrices, the summed axis. Only the last
/// gives an output with more elements than one plain product has.
Work grouped_work(const OperatorCall& call) {
  const at::Tensor& left = call.argument("self").toTensor();
  const at::Tensor& right = call.argument("mat2").toTensor();
  const bool splits_sum = left.dim() == 2 && right.dim() == 2;
  return {
      .macs = splits_sum ? left.numel() * right.size(1) : elements(call.results[0]) * left.size(-1),
      .pointwise_flops = bias_flops(call, call.argument("bias"))};
}

Work vecdot_work(const OperatorCall& call) {
  const auto length = [&](const char* name) {
    const at::Tensor& tensor = call.argument(name).toTensor();
    const int64_t rank = call.results[0].toTensor().dim() + 1;
    const int64_t dim = call.argument("dim").toInt();
    const int64_t from_end = dim < 0 ? dim : dim - rank;
    return tensor.dim() < -from_end ? 1 : tensor.size(from_end);
  };
  return {.macs = elements(call.results[0]) * std::max(length("x"), length("y"))};
}

/// The first input is contracted with the weight, and the result with the second input.
Work bilinear_work(const OperatorCall& call) {
  const at::Tensor& weight = call.argument("weight").toTensor();
  return {.macs = elements(call.results[0]) * (weight.size(1) + 1) * weight.size(2),
          .pointwise_flops = bias_flops(call, call.argument("bias"))};
}

Work tensordot_work(const OperatorCall& call) {
  const std::vector<int64_t> dims = call.argument("dims_self").toIntVector();
  if (dims.empty()) {
    return per_output(1)(call);
  }
  int64_t macs = elements(call.results[0]);
  for (const int64_t dim : dims) {
    macs *= call.argument("self").toTensor().size(dim);
  }
  return {.macs = macs};
}

/// The output channels are the last axis that is not summed over.
Operand tensordot_factor(const char* name, const char* summed) {
  return {name, [=](const OperatorCall& call, size_t /*element*/) -> std::optional<int64_t> {
            const int64_t rank = call.argument(name).toTensor().dim();
            const std::vector<int64_t> dims = call.argument(summed).toIntVector();
            for (int64_t axis = rank - 1; axis >= 0; --axis) {
              if (std::ranges::count(dims, axis) + std::ranges::count(dims, axis - rank) == 0) {
                return axis;
              }
            }
            return std::nullopt;
          }};
}

/// LibTorch multiplies a chain in its cheapest order.
Work chain_work(const OperatorCall& call) {
  const std::vector<at::Tensor> chain = call.arguments[0].toTensorVector();
  const size_t count = chain.size();
  std::vector<int64_t> sides = {chain.front().dim() == 1 ? 1 : chain.front().size(0)};
  for (size_t i = 0; i < count; ++i) {
    sides.push_back(i > 0 && chain[i].dim() == 1 ? 1 : chain[i].size(-1));
  }
  std::vector cheapest(count, std::vector<int64_t>(count, 0));
  for (size_t length = 1; length < count; ++length) {
    for (size_t first = 0, last = length; last < count; ++first, ++last) {
      int64_t best = std::numeric_limits<int64_t>::max();
      for (size_t cut = first; cut < last; ++cut) {
        best = std::min(best, cheapest[first][cut] + cheapest[cut + 1][last] +
                                  sides[first] * sides[cut + 1] * sides[last + 1]);
      }
      cheapest[first][last] = best;
    }
  }
  return {.macs = cheapest.front().back()};
}

}  // namespace

void declare_products(OperatorEntries& entries) {
  declare(entries, "linear", product(rows_of("weight"), rows_of("input"), "input"));
  declare(entries, "mkldnn_linear", product(rows_of("weight"), rows_of("self"), "self"));
  declare(entries, "mm bmm _int_mm _scaled_mm", matrix_product("self", "mat2"));
  declare(entries, "matmul linalg_matmul vdot", matrix_product("self", "other"));
  declare(entries, "dot", matrix_product("self", "tensor"));
  declare(entries, "addmm", matrix_product("mat1", "mat2", "self"));
  declare(entries, "_addmm_activation", with_epilogue(matrix_product("mat1", "mat2", "self"), 1));
  declare(entries, "baddbmm", matrix_product("batch1", "batch2", "self"));
  declare(entries, "addbmm", with_work(matrix_product("batch1", "batch2"), summed_batch_work));
  declare(entries, "_grouped_mm _scaled_grouped_mm",
          with_work(matrix_product("self", "mat2"), grouped_work));
  declare(entries, "mv", product(rows_of("self"), columns_of("vec"), "self"));
  declare(entries, "addmv", product(rows_of("mat"), columns_of("vec"), "mat", "self"));
  declare(entries, "inner", product(rows_of("other"), rows_of("self"), "self"));

  // These take weights that are packed already.
  OperatorInfo packed = matrix_product("self", "mat2");
  packed.operands.clear();
  declare(entries, "_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu", packed);

  declare(entries, "linalg_vecdot",
          {.metatype = Metatype::kProduct,
           .operands = {{"y", nullptr}, {"x", nullptr}},
           .work = vecdot_work});
  declare(entries, "bilinear",
          {.metatype = Metatype::kProduct,
           .operands = {{"weight", fixed_axis(0)}, {"input1", nullptr}, {"input2", nullptr}},
           .work = bilinear_work});
  declare(
      entries, "tensordot",
      {.metatype = Metatype::kProduct,
       .operands = {tensordot_factor("other", "dims_other"), tensordot_factor("self", "dims_self")},
       .work = tensordot_work});
  declare(entries, "einsum",
          {.metatype = Metatype::kProduct,
           .operands = {{"tensors", einsum_channel_axis}},
           .work = einsum_work});
  declare(entries, "linalg_multi_dot chain_matmul", Metatype::kProduct, chain_work);
}

}  // namespace netfold::detail
