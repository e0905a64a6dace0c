#include <ATen/core/Tensor.h>
#include <netfold/runtime/operators/detail/einsum.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cctype>
#include <string>
#include <vector>

namespace netfold::detail {
namespace {

/// A label is a letter's code, or kEllipsis plus the distance from the end of an ellipsis.
constexpr size_t kEllipsis = 128;
constexpr size_t kLabels = 256;
using LabelSet = std::bitset<kLabels>;

/// An equation that LibTorch has already accepted for the call's tensors.
struct Equation {
  /// For each operand, the label of each axis.
  std::vector<std::vector<size_t>> axes;
  /// For each operand, the labels along which it varies: an axis that it broadcasts is left out.
  std::vector<LabelSet> operands;
  LabelSet output;
  std::array<int64_t, kLabels> sizes{};

  int64_t volume(const LabelSet& labels) const {
    int64_t product = 1;
    for (size_t label = 0; label < kLabels; ++label) {
      product *= labels[label] ? sizes[label] : 1;
    }
    return product;
  }
};

bool is_letter(char symbol) { return std::isalpha(static_cast<unsigned char>(symbol)) != 0; }

std::vector<size_t> axis_labels(std::string_view term, int64_t rank) {
  int64_t unnamed = rank - std::ranges::count_if(term, is_letter);
  std::vector<size_t> labels;
  for (const char symbol : term) {
    if (is_letter(symbol)) {
      labels.push_back(static_cast<unsigned char>(symbol));
    }
    while (symbol == '.' && unnamed > 0) {
      labels.push_back(kEllipsis + --unnamed);
    }
  }
  return labels;
}

LabelSet output_labels(std::string_view text) {
  const size_t arrow = text.find("->");
  const bool implicit = arrow == std::string_view::npos;
  const std::string_view term = implicit ? text : text.substr(arrow);
  LabelSet labels;
  for (const char symbol : term) {
    if (is_letter(symbol) && std::ranges::count(term, symbol) == 1) {
      labels.set(static_cast<unsigned char>(symbol));
    }
  }
  if (term.contains('.')) {
    labels |= ~LabelSet() << kEllipsis;
  }
  return labels;
}

Equation parse(const OperatorCall& call) {
  const std::string_view text = call.argument("equation").toStringView();
  const std::vector<at::Tensor> tensors = call.argument("tensors").toTensorVector();
  Equation equation;
  equation.output = output_labels(text);
  equation.sizes.fill(1);
  std::string_view rest = text.substr(0, text.find("->"));
  for (const at::Tensor& tensor : tensors) {
    const std::string_view term = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), term.size() + 1));
    const auto& labels = equation.axes.emplace_back(axis_labels(term, tensor.dim()));
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (tensor.sizes()[axis] != 1) {
        equation.sizes.at(labels[axis]) = tensor.sizes()[axis];
      }
    }
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    LabelSet& varying = equation.operands.emplace_back();
    for (size_t axis = 0; axis < equation.axes[i].size(); ++axis) {
      const size_t label = equation.axes[i][axis];
      varying.set(label, tensors[i].sizes()[axis] == equation.sizes.at(label));
    }
  }
  return equation;
}

/// Sums `operand` over the labels that nothing else needs, and gives the additions.
int64_t sum_out(const Equation& equation, LabelSet& operand, const LabelSet& needed) {
  const int64_t additions = (operand & ~needed).any() ? equation.volume(operand) : 0;
  operand &= needed;
  return additions;
}

}  // namespace

Work einsum_work(const OperatorCall& call) {
  const Equation equation = parse(call);
  const c10::IValue& given = call.argument("path");
  const std::vector<int64_t> path = given.isNone() ? std::vector<int64_t>() : given.toIntVector();
  std::vector<LabelSet> pending = equation.operands;
  const auto take = [&](int64_t index) {
    const LabelSet taken = pending.at(index);
    pending.erase(pending.begin() + index);
    return taken;
  };

  Work work;
  for (size_t step = 0; pending.size() > 1; step += 2) {
    const int64_t first = path.empty() ? 0 : path.at(step);
    const int64_t second = path.empty() ? 1 : path.at(step + 1);
    LabelSet right = take(std::max(first, second));
    LabelSet left = take(std::min(first, second));
    LabelSet needed = equation.output;
    for (const LabelSet& later : pending) {
      needed |= later;
    }
    work.pointwise_flops += sum_out(equation, left, needed | right);
    work.pointwise_flops += sum_out(equation, right, needed | left);
    const LabelSet both = left | right;
    ((both & ~needed).any() ? work.macs : work.pointwise_flops) += equation.volume(both);
    pending.insert(path.empty() ? pending.begin() : pending.end(), both & needed);
  }
  work.pointwise_flops += sum_out(equation, pending.front(), equation.output);
  return work;
}

std::optional<int64_t> einsum_channel_axis(const OperatorCall& call, size_t element) {
  const Equation equation = parse(call);
  LabelSet others;
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    others |= i == element ? LabelSet() : equation.operands[i];
  }
  const std::vector<size_t>& labels = equation.axes.at(element);
  for (const LabelSet& wanted : {equation.output & ~others, equation.output}) {
    for (auto axis = std::ssize(labels) - 1; axis >= 0; --axis) {
      if (wanted[labels[axis]]) {
        return axis;
      }
    }
  }
  return std::nullopt;
}

}  // namespace netfold::detail
