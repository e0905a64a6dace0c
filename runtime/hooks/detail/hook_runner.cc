#include <ATen/SequenceNumber.h>
#include <netfold/runtime/detail/tap.h>
#include <netfold/runtime/hooks/detail/hook_runner.h>

namespace netfold::detail {
namespace {

/// Autograd, a hook or a cache holds it too.
bool is_shared(const at::Tensor& tensor) {
  return tensor.use_count() > 1 || (tensor.has_storage() && tensor.storage().use_count() > 1);
}

at::Tensor forward(Hook& hook, const at::Tensor& tensor) {
  Tap* tap = current_tap();
  return tap == nullptr ? hook.forward(tensor) : tap->run_hook(hook, tensor);
}

}  // namespace

HookRunner::HookRunner(const HookPlan& plan, bool recomputing)
    : shared_(plan.sites.size()), recomputing_(recomputing) {}

at::Tensor HookRunner::run(const Chain& chain, at::Tensor tensor, const TensorInfo& info,
                           Fate fate) {
  bool replaced = false;
  for (const Site* site : chain) {
    if (at::Tensor result = run_site(*site, tensor, info, fate); result.defined()) {
      tensor = std::move(result);
      replaced = true;
    }
  }
  return replaced && fate.result_overwritten && is_shared(tensor) ? tensor.clone() : tensor;
}

at::Tensor HookRunner::run_site(const Site& site, const at::Tensor& tensor, const TensorInfo& info,
                                Fate fate) {
  const bool pure_on_weight = site.cache && info.weight != kNoWeight;
  if ((!pure_on_weight && site.uses == 1) || current_tap() != nullptr) {
    return call(site, tensor, fate);
  }
  Shared& shared = shared_[site.index];
  const bool with_gradient = at::GradMode::is_enabled();
  if (pure_on_weight) {
    if (!shared.weight.defined() || !same_view(shared.weight, tensor) ||
        shared.with_gradient != with_gradient ||
        shared.weight.requires_grad() != tensor.requires_grad()) {
      const bool fresh = site.cache->needs_gradient(tensor) ||
                         (site.hook->samples_in_training() && site.hook->is_training());
      shared.result = fresh ? call(site, tensor, fate) : site.cache->apply(*site.hook, tensor);
      shared.weight = tensor;
      shared.activation.reset();
      shared.with_gradient = with_gradient;
    }
    return shared.result;
  }
  if (!shared.activation ||
      shared.activation->_unsafe_get_target() != tensor.unsafeGetTensorImpl() ||
      shared.call != info.call || shared.with_gradient != with_gradient) {
    shared = {};
    shared = {{},        WeakTensor(tensor.getIntrusivePtr()),
              info.call, with_gradient,
              site.uses, call(site, tensor, fate)};
  }
  return --shared.uses_left > 0 ? shared.result : std::exchange(shared, {}).result;
}

/// Returns an undefined tensor if the hook left `tensor` as it is.
at::Tensor HookRunner::call(const Site& site, const at::Tensor& tensor, Fate fate) const {
  if (site.cache) {
    // A pure hook can keep its input for the backward pass only.
    const bool copied = fate.input_overwritten && site.cache->needs_gradient(tensor);
    at::Tensor result = forward(*site.hook, copied ? tensor.clone() : tensor);
    return result.is_same(tensor) ? at::Tensor() : result;
  }
  if (recomputing_ && !site.takes_part) {
    return {};
  }
  // The hook may keep what it is given, and must not see the model's later write.
  const bool copied = fate.input_overwritten || fate.result_overwritten;
  const at::Tensor given = copied ? tensor.clone() : tensor;
  const uint64_t autograd_nodes = at::sequence_number::peek();
  at::Tensor result = forward(*site.hook, given);
  if (result.is_same(given)) {
    result.reset();
  }
  if (!site.takes_part && (result.defined() || at::sequence_number::peek() != autograd_nodes)) {
    site.takes_part = true;
  }
  return result;
}

}  // namespace netfold::detail
