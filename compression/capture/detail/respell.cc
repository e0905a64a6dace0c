#include <netfold/compression/capture/detail/respell.h>

#include <numeric>

namespace netfold::detail::flat {
namespace {

std::vector<int64_t> permutation(std::string_view name, const Step& step, const Value& input) {
  std::vector<int64_t> order(input.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto axes = [&](const Arg& arg) {
    std::vector<int64_t> given = arg.is<Size>() ? std::vector{arg.integer()} : arg.integers();
    std::ranges::for_each(given, [&](int64_t& axis) { axis = input.wrap(axis); });
    return given;
  };
  if (order.size() < 2 || is_among(name, "t numpy_T")) {
    std::ranges::reverse(order);
  } else if (name == "mT") {
    std::swap(order[order.size() - 2], order.back());
  } else if (name == "permute") {
    order = axes(step.args[1]);
  } else if (is_among(name, "movedim moveaxis")) {
    const std::vector<int64_t> from = axes(step.args[1]);
    const std::vector<int64_t> to = axes(step.args[2]);
    std::map<int64_t, int64_t> moves;
    for (size_t i = 0; i < from.size(); ++i) {
      std::erase(order, from[i]);
      moves[to[i]] = from[i];
    }
    for (const auto& [place, axis] : moves) {
      order.insert(order.begin() + place, axis);
    }
  } else {
    std::swap(order[axes(step.args[1])[0]], order[axes(step.args[2])[0]]);
  }
  return order;
}

std::optional<Arg> fill_value(std::string_view name, const Step& step) {
  if (is_among(name,
               "zeros zeros_like new_zeros zero empty empty_like empty_strided new_empty "
               "new_empty_strided")) {
    return 0;
  }
  if (is_among(name, "ones ones_like new_ones")) {
    return 1;
  }
  if (is_among(name, "full full_like new_full")) {
    return step["fill_value"];
  }
  if (name == "scalar_tensor") {
    return step.args[0];
  }
  return name == "fill" && !step.args[1].is<ValueId>() ? std::optional(step.args[1]) : std::nullopt;
}

}  // namespace

bool is_identity(const Operator& op, const Step& step, const Value& input, const Value& result) {
  const Metatype type = op.info->metatype;
  if (type == Metatype::kDropout) {
    return step["train"] == Arg(false) || step["p"] == Arg(0.0);
  }
  return (type == Metatype::kCast && input.dtype == result.dtype) ||
         is_among(op.name,
                  "contiguous alias detach data lift lift_fresh requires_grad resolve_conj "
                  "resolve_neg positive");
}

std::vector<Step> respell(const Operator& op, const Step& step, const Value& input,
                          std::span<const Value> results) {
  const std::string_view name = op.name;
  const auto one = [&](const char* spelling, Arg::List args) {
    return std::vector{Step(spelling, std::move(args), step.address)};
  };
  if (const std::optional<Arg> value = fill_value(name, step)) {
    return one("aten::full", {results[0].shape, *value, results[0].dtype});
  }
  if (step.args.empty() || !step.args[0].is<ValueId>()) {
    return {};
  }
  const Arg& self = step.args[0];
  if (is_among(name,
               "view _unsafe_view reshape _reshape_alias _reshape_copy flatten unflatten ravel "
               "squeeze unsqueeze view_as reshape_as atleast_1d atleast_2d atleast_3d") &&
      step["dtype"].none()) {
    return one("aten::reshape", {self, results[0].shape});
  }
  if (is_among(name, "expand expand_as broadcast_to")) {
    return one("aten::expand", {self, results[0].shape});
  }
  if (is_among(name, "permute t numpy_T mT transpose swapaxes swapdims movedim moveaxis")) {
    return one("aten::permute", {self, permutation(name, step, input)});
  }
  if (op.info->metatype == Metatype::kCast) {
    return one("aten::to.dtype", {self, results[0].dtype});
  }
  const bool unbinds = name == "unbind";
  const bool narrows = name == "narrow" && step["start"].is<Size>();
  if (!unbinds && !narrows &&
      !is_among(name,
                "chunk unsafe_chunk split unsafe_split split_with_sizes unsafe_split_with_sizes")) {
    return {};
  }
  const int64_t axis = input.wrap(step["dim"].integer());
  int64_t start = narrows ? step["start"].integer() : 0;
  start += start < 0 ? input.shape[axis].constant : 0;
  std::vector<Step> parts;
  for (const Value& part : results) {
    const int64_t end = start + (unbinds ? 1 : part.shape[axis].constant);
    parts.push_back(unbinds ? Step("aten::select.int", {self, axis, start}, step.address)
                            : Step("aten::slice.Tensor", {self, axis, start, end}, step.address));
    start = end;
  }
  return parts;
}

}  // namespace netfold::detail::flat
