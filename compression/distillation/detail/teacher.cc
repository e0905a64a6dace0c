#include <absl/strings/str_replace.h>
#include <netfold/compression/distillation/detail/teacher.h>
#include <netfold/graph/error.h>

namespace netfold::detail {

Teacher::Teacher(Distance distance, Weights weights)
    : distance_(std::move(distance)), weights_(std::move(weights)) {
  for (const auto& [name, frozen] : weights_) {
    // Dots separate the parts of a key.
    register_buffer(absl::StrReplaceAll(name, {{".", "/"}}), frozen);
    // A buffer that has changed its shape is a cache, and no part of what the model has learned.
    substitutions_.emplace_back(
        InsertionPoint::weight(name), [frozen = frozen](const at::Tensor& weight) {
          return frozen.sizes() == weight.sizes() ? frozen.to(weight.device(), weight.dtype())
                                                  : weight;
        });
  }
}

std::shared_ptr<Hook> Teacher::restore(const Restored& saved) {
  Weights weights;
  for (const Restored& weight : saved.children("weights")) {
    weights.emplace(weight.string("name"), weight.tensor("value"));
  }
  return std::make_shared<Teacher>(Distance(saved.config("config")), std::move(weights));
}

Saved Teacher::saved() const {
  std::vector<Fields> weights;
  for (const auto& [name, frozen] : weights_) {
    weights.push_back({{"name", name}, {"value", frozen}});
  }
  return {"teacher", {{"config", distance_.section()}, {"weights", std::move(weights)}}};
}

std::shared_ptr<Hook> Teacher::copy() const {
  Weights weights = weights_;
  for (auto& [name, frozen] : weights) {
    frozen = frozen.clone();
  }
  return std::make_shared<Teacher>(distance_, std::move(weights));
}

OutputListener Teacher::before_forward(const Rerun& rerun) {
  note({}, false);
  if (!at::GradMode::is_enabled()) {
    return nullptr;
  }
  return [this, taught = rerun(substitutions_)](const Outputs& outputs) {
    const at::Tensor term = distance_(outputs, taught);
    note(term, !term.defined());
  };
}

void Teacher::note(at::Tensor term, bool failed) {
  const std::scoped_lock lock(mutex_);
  std::swap(term_, term);
  failed_ = failed;
}

at::Tensor Teacher::term() const {
  const std::scoped_lock lock(mutex_);
  if (failed_) {
    throw Error("loss",
                "knowledge_distillation found nothing to compare: the last forward and the "
                "teacher, which runs in "
                "eval mode, return no floating-point tensors of the same shape, with an axis of "
                "classes for softmax.");
  }
  return term_;
}

}  // namespace netfold::detail
