#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/distillation/detail/distance.h>
#include <netfold/runtime/hooks/forward_hook.h>
#include <netfold/runtime/models/model.h>

#include <mutex>

namespace netfold::detail {

/// Before each forward with gradients, runs the model's own code on frozen weights and without
/// compression, and then measures the forward's outputs against that run's.
class Teacher : public ForwardHook, public Savable {
 public:
  /// The weights become its buffers.
  Teacher(Distance distance, Weights weights);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  OutputListener before_forward(const Rerun& rerun) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override;

  /// Of the latest forward; undefined if that had no gradients. Throws an Error if it had no output
  /// to compare.
  at::Tensor term() const;
  const Distance& distance() const { return distance_; }

 private:
  void note(at::Tensor term, bool failed);

  Distance distance_;
  Weights weights_;
  std::vector<InsertionCommand> substitutions_;
  mutable std::mutex mutex_;
  at::Tensor term_;
  bool failed_ = false;
};

}  // namespace netfold::detail
