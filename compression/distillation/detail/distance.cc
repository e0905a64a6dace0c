#include <ATen/ops/mse_loss.h>
#include <netfold/compression/distillation/detail/distance.h>

namespace netfold::detail {

Distance::Distance(const ConfigSection& section)
    : section_(section),
      softmax_(section.choice("type", false, {{"mse", false}, {"softmax", true}})),
      scale_(section.number("scale", 1, {.min = 0})),
      temperature_(section.number("temperature", 1, {.min = 0, .open_min = true})) {
  section.allow({"algorithm", "type", "scale", "temperature"});
  section.require("type");
  if (!softmax_ && section.has("temperature")) {
    section.fail("temperature", "applies only where \"type\" is \"softmax\"");
  }
}

// A single number is a loss that the model worked out itself.
bool Distance::compares(const at::Tensor& output) const {
  return output.is_floating_point() && !output.is_nested() && output.numel() > 0 &&
         output.dim() >= (softmax_ ? 2 : 1);
}

at::Tensor Distance::between(const at::Tensor& student, const at::Tensor& teacher) const {
  const at::ScalarType type = c10::promoteTypes(student.scalar_type(), at::kFloat);
  if (!softmax_) {
    return at::mse_loss(student.to(type), teacher.to(type));
  }
  const int64_t classes = student.dim() > 3 ? 1 : -1;
  const at::Tensor learned = student.to(type).div(temperature_).log_softmax(classes);
  const at::Tensor taught = teacher.to(type).div(temperature_).log_softmax(classes);
  // A class that the teacher rules out adds nothing, where the difference would be NaN.
  const at::Tensor difference = taught.sub(learned).masked_fill(taught.isneginf(), 0);
  return taught.exp().mul(difference).sum(classes).mean().mul(temperature_ * temperature_);
}

at::Tensor Distance::operator()(const Outputs& student, Outputs teacher) const {
  Outputs unpaired = student;
  at::Tensor sum;
  // A model may return more in training than in eval mode, and then its outputs have other names.
  for (const bool by_name : {true, false}) {
    for (auto& taught : teacher) {
      const auto match = std::ranges::find_if(unpaired, [&](const auto& own) {
        return taught.second.defined() && (!by_name || own.first == taught.first) &&
               compares(own.second) && compares(taught.second) &&
               own.second.sizes() == taught.second.sizes();
      });
      if (match != unpaired.end()) {
        const at::Tensor term = between(match->second, std::exchange(taught.second, {}));
        sum = sum.defined() ? sum.add(term) : term;
        unpaired.erase(match);
      }
    }
  }
  return sum.defined() ? sum.mul(scale_) : sum;
}

}  // namespace netfold::detail
