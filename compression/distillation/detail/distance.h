#pragma once

#include <netfold/compression/config/section.h>
#include <netfold/runtime/forward.h>

namespace netfold::detail {

/// How far a student's outputs are from its teacher's, as a `knowledge_distillation` section says.
class Distance {
 public:
  explicit Distance(const ConfigSection& section);

  /// The sum over the outputs that the two have in common; undefined if there is none.
  at::Tensor operator()(const Outputs& student, Outputs teacher) const;

  const ConfigSection& section() const { return section_; }

 private:
  bool compares(const at::Tensor& output) const;
  at::Tensor between(const at::Tensor& student, const at::Tensor& teacher) const;

  ConfigSection section_;
  bool softmax_;
  double scale_;
  double temperature_;
};

}  // namespace netfold::detail
