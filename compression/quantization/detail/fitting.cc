#include <ATen/ops/sub.h>
#include <ATen/ops/tensor.h>
#include <netfold/compression/quantization/detail/fitting.h>

#include <cmath>

namespace netfold::detail {
namespace {

double factor_at(std::span<const float> factors, size_t channel) {
  return factors.empty() ? 1 : factors[channel];
}

double sum_of_squares(const Summary& summary) { return collapsed(summary).sum_of_squares[0]; }

}  // namespace

double decibels(double signal, double noise) {
  return noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
}

Fitted fit_weights(std::span<const at::Tensor> weights, const QuantizerSpec& spec,
                   const RangeOptions& options, const at::Tensor& smoothing) {
  RangeEstimator estimator(options);
  for (const at::Tensor& weight : weights) {
    estimator.observe(smoothing.defined() ? weight.div(smoothing) : weight);
  }
  Fitted fitted{
      std::make_shared<Quantizer>(spec, estimator.range(spec), weights[0].device(), smoothing)};
  for (const at::Tensor& weight : weights) {
    at::Tensor error = fitted.quantizer->forward(weight);
    at::sub_out(error, weight, error);
    fitted.signal += sum_of_squares(summarize(weight));
    fitted.noise += sum_of_squares(summarize(error));
    fitted.error = weights.size() == 1 ? error : at::Tensor();
  }
  return fitted;
}

Range hull(const Range& channels, std::span<const float> factors) {
  Range range{{0}, {0}};
  for (size_t channel = 0; channel < channels.min.size(); ++channel) {
    const auto factor = static_cast<float>(factor_at(factors, channel));
    range.min[0] = std::min(range.min[0], channels.min[channel] / factor);
    range.max[0] = std::max(range.max[0], channels.max[channel] / factor);
  }
  return range;
}

Fitted fit_activation(const RangeEstimator& seen, const QuantizerSpec& spec, at::Device device,
                      std::span<const float> factors) {
  const Range estimated = seen.range(spec);
  const Range range = spec.axis ? estimated : hull(estimated, factors);
  const at::Tensor smoothing =
      factors.empty() ? at::Tensor() : at::tensor(at::ArrayRef(factors.data(), factors.size()));
  Fitted fitted{std::make_shared<Quantizer>(spec, range, device, smoothing),
                sum_of_squares(seen.summary())};
  const bool negative = range.has_negative();
  const size_t channels = estimated.min.size();
  const double count = static_cast<double>(seen.summary().count) *
                       static_cast<double>(seen.summary().min.size()) /
                       static_cast<double>(channels);
  for (size_t channel = 0; channel < channels; ++channel) {
    const size_t entry = spec.axis ? channel : 0;
    Levels levels(spec, negative, range.min[entry], range.max[entry]);
    levels.step *= factor_at(factors, channel);
    fitted.noise += count * seen.noise(channel, levels);
  }
  return fitted;
}

}  // namespace netfold::detail
