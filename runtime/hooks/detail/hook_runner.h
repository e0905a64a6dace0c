#pragma once

#include <netfold/runtime/detail/tensor_table.h>
#include <netfold/runtime/hooks/detail/hook_plan.h>

namespace netfold::detail {

/// How a tensor goes on after a chain of hooks.
struct Fate {
  /// Something writes into the tensor that the hooks were given.
  bool input_overwritten = false;
  /// Something writes into whatever the hooks give back.
  bool result_overwritten = false;
};

/// Runs chains of hooks for one forward, and shares the results that their sites allow it to.
class HookRunner {
 public:
  HookRunner(const HookPlan& plan, bool recomputing);

  /// Returns `tensor` itself if no hook replaced it. The caller has suspended tracing.
  at::Tensor run(const Chain& chain, at::Tensor tensor, const TensorInfo& info, Fate fate);
  /// Drops every shared result.
  void forget() { std::ranges::fill(shared_, Shared()); }

 private:
  struct Shared {
    /// A weight is held; an activation is only recognised.
    at::Tensor weight;
    std::optional<WeakTensor> activation;
    int32_t call = 0;
    bool with_gradient = false;
    int32_t uses_left = 0;
    at::Tensor result;
  };

  at::Tensor run_site(const Site& site, const at::Tensor& tensor, const TensorInfo& info,
                      Fate fate);
  at::Tensor call(const Site& site, const at::Tensor& tensor, Fate fate) const;

  std::vector<Shared> shared_;
  bool recomputing_;
};

}  // namespace netfold::detail
