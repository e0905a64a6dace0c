#include <absl/strings/str_cat.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/quantization/detail/observers.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>

namespace netfold::detail {
namespace {

const char* fault_in(const at::Tensor& tensor) {
  return tensor.isnan().any().item<bool>() ? "NaN" : "infinity";
}

}  // namespace

at::Tensor ActivationObserver::forward(const at::Tensor& tensor) {
  device_ = tensor.device();
  if (!pending_.observe(tensor, batch_)) {
    reads_infinity_ = true;
    if (!required_by_.empty()) {
      refuse(tensor);
    }
  }
  return {};
}

void ActivationObserver::end_forward(bool keep) {
  if (keep) {
    pending_.end_forward();
    estimator_.merge(pending_);
  }
  pending_ = RangeEstimator(estimator_.options());
}

void ActivationObserver::inherit(const Observer& earlier) {
  const auto& other = dynamic_cast<const ActivationObserver&>(earlier);
  if (other.estimator_.options() == estimator_.options()) {
    estimator_.merge(other.estimator_);
    device_ = other.device_;
    reads_infinity_ = reads_infinity_ || other.reads_infinity_;
  }
}

void ActivationObserver::merge(Ranks& ranks) {
  struct Seen {
    void transfer(Wire& wire) { wire(estimator, device, reads_infinity); }

    RangeEstimator estimator;
    at::Device device;
    bool reads_infinity;
  };
  const std::vector<Seen> all =
      ranks.gather("an activation's statistics", Seen{estimator_, device_, reads_infinity_});
  const bool knows_device = !estimator_.empty();
  estimator_ = RangeEstimator(estimator_.options());
  for (const Seen& seen : all) {
    estimator_.merge(seen.estimator);
    device_ = knows_device || seen.estimator.empty() ? device_ : seen.device;
    reads_infinity_ = reads_infinity_ || seen.reads_infinity;
  }
}

void ActivationObserver::refuse(const at::Tensor& tensor) const {
  std::string sample = absl::StrCat("sample ", batch_.first_sample);
  if (tensor.dim() > 1 && tensor.size(0) == batch_.samples) {
    const at::Tensor finite = tensor.isfinite().flatten(1).all(1).to(at::kInt);
    sample = absl::StrCat("sample ", batch_.first_sample + finite.argmin().item<int64_t>());
  } else if (batch_.samples > 1) {
    sample = absl::StrCat("the batch that starts at ", sample);
  }
  throw Error("compress",
              absl::StrCat("in the calibration data, ", sample, " (counting from 0) brings ",
                           fault_in(tensor), " to ", required_by_, "."));
}

at::Tensor WeightObserver::forward(const at::Tensor& tensor) {
  const auto any_known = [&](auto test) { return std::ranges::any_of(weights_, test); };
  if (tensor.numel() == 0 ||
      any_known([&](const at::Tensor& known) { return same_view(known, tensor); })) {
    return {};
  }
  // A weight that each forward computes anew is taken from the first.
  const bool is_slice =
      any_known([&](const at::Tensor& known) { return known.is_alias_of(tensor); });
  if (!is_slice &&
      (kept_ > 0 || any_known([&](const at::Tensor& known) { return known.equal(tensor); }))) {
    return {};
  }
  if (!summarize(tensor).finite) {
    throw Error("compress",
                absl::StrCat("the weight of ", address_, " holds ", fault_in(tensor), "."));
  }
  weights_.push_back(tensor.detach());
  return {};
}

void WeightObserver::end_forward(bool keep) {
  kept_ = keep ? weights_.size() : kept_;
  weights_.resize(kept_);
}

void WeightObserver::inherit(const Observer& earlier) {
  weights_ = dynamic_cast<const WeightObserver&>(earlier).weights_;
  kept_ = weights_.size();
}

// Only a weight that some rank has not reached is sent.
void WeightObserver::merge(Ranks& ranks) {
  std::vector<uint64_t> own;
  std::ranges::transform(weights_, std::back_inserter(own), digest_of);
  const auto all = ranks.gather("which weights it has reached", own);
  std::vector<at::Tensor> merged;
  for (auto from = all.begin(); from != all.end(); ++from) {
    for (const uint64_t digest : *from) {
      const auto has_it = [&](const auto& list) { return std::ranges::contains(list, digest); };
      if (std::any_of(all.begin(), from, has_it)) {
        continue;
      }
      at::Tensor weight =
          has_it(own) ? weights_[std::ranges::find(own, digest) - own.begin()] : at::Tensor();
      if (!std::ranges::all_of(all, has_it)) {
        const at::Tensor sent =
            ranks.broadcast("a weight", static_cast<int>(from - all.begin()), weight);
        weight = weight.defined() ? weight : sent;
      }
      merged.push_back(weight);
    }
  }
  weights_ = std::move(merged);
  kept_ = weights_.size();
}

void FactorObserver::merge(Ranks& ranks) {
  saw_factor_ = std::ranges::max(ranks.gather("a product's factors", saw_factor_ ? 1 : 0)) > 0;
}

at::Tensor FactorObserver::rewrite(const c10::FunctionSchema& /*schema*/,
                                   std::span<c10::IValue> arguments) {
  saw_factor_ = saw_factor_ || std::ranges::any_of(arguments, [](const c10::IValue& argument) {
                  return argument.isScalar() && !argument.toScalar().equal(1);
                });
  return {};
}

}  // namespace netfold::detail
