#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace netfold::detail {
namespace {

/// A scale and a shift.
constexpr int64_t kAffineFlops = 2;
/// A sum for the mean, and a square and a sum for the variance.
constexpr int64_t kMomentFlops = 3;

OperatorInfo binary(Metatype metatype) {
  return {.metatype = metatype,
          .operands = {{"self", nullptr}, {"other", nullptr}},
          .work = per_output(1)};
}

/// `max` and `min` compare two tensors in one overload and reduce one in the others.
Metatype extremum_subtype(const OperatorCall& call) {
  return call.argument("other").isNone() ? Metatype::kReduction : Metatype::kPointwise;
}

Work dropout_work(const OperatorCall& call) {
  const c10::IValue& train = call.argument("train");
  const bool active = (train.isNone() || train.toBool()) && call.argument("p").toDouble() > 0;
  // A draw and a product for each element.
  return active ? per_input(2)(call) : Work{};
}

/// Running statistics fold into the scale and the shift; those of the batch have to be taken first.
Work batch_norm_work(const OperatorCall& call) {
  const bool measures = is_true(call.argument("training")) ||
                        is_true(call.argument("use_input_stats")) ||
                        call.schema.name().ends_with("with_update");
  return per_input(kAffineFlops + (measures ? kMomentFlops : 0))(call);
}

/// A difference, a power and a sum for each coordinate of each pair.
Work distance_matrix_work(const OperatorCall& call) {
  return per_output(3 * call.arguments[0].toTensor().size(-1))(call);
}

/// Each state of the alignment lattice combines three predecessors and one probability. Targets
/// count at their padded length.
Work ctc_work(const OperatorCall& call) {
  const at::Tensor& scores = call.argument("log_probs").toTensor();
  const int64_t batch = scores.dim() == 3 ? scores.size(1) : 1;
  const int64_t states = 2 * elements(call.argument("targets")) + batch;
  return {.pointwise_flops = 4 * scores.size(0) * states};
}

Work nll_work(const OperatorCall& call) {
  return {.pointwise_flops = 2 * elements(call.argument("target"))};
}

Work cross_entropy_work(const OperatorCall& call) {
  return per_input(kSoftmaxFlops)(call) += nll_work(call);
}

/// The customary 5 N log2 N of a complex transform, and half of that where one side is real.
int64_t fourier_flops(int64_t points, int64_t length, bool real) {
  return 5 * points * ceil_log2(length) / (real ? 2 : 1);
}

Work fft_work(const OperatorCall& call) {
  const at::Tensor& input = call.arguments[0].toTensor();
  const at::Tensor& output = call.results[0].toTensor();
  // The real side of a one-sided transform has the whole length.
  const bool one_sided = !input.is_complex() && input.numel() > output.numel();
  const at::Tensor& signal = one_sided ? input : output;
  const c10::IValue& dim = call.argument("dim");
  int64_t length = 1;
  if (dim.isNone()) {
    const c10::IValue& sizes = call.argument("s");
    const int64_t axes = sizes.isNone() ? signal.dim() : std::ssize(sizes.toListRef());
    length = trailing_elements(signal, signal.dim() - axes);
  } else {
    for (const int64_t axis : dim.isInt() ? std::vector{dim.toInt()} : dim.toIntVector()) {
      length *= signal.size(axis);
    }
  }
  return {.pointwise_flops = fourier_flops(signal.numel(), length, !signal.is_complex())};
}

/// A window and a real transform for each frame of `spectrum`.
Work frames_work(const OperatorCall& call, const at::Tensor& spectrum) {
  const int64_t length = call.argument("n_fft").toInt();
  const int64_t per_frame = spectrum.is_complex() ? spectrum.size(-2) : 2 * spectrum.size(-3);
  const int64_t points = spectrum.numel() / per_frame * length;
  return {.pointwise_flops = points + fourier_flops(points, length, true)};
}

void declare_pointwise(OperatorEntries& entries) {
  declare(entries, "add sub subtract rsub", binary(Metatype::kAdd));
  declare(entries, "mul multiply", binary(Metatype::kMultiply));
  declare(entries, "div divide true_divide outer ger kron", Metatype::kMultiply, per_output(1));
  declare(entries,
          "relu relu6 leaky_relu prelu _prelu_kernel rrelu rrelu_with_noise elu selu celu gelu "
          "silu mish sigmoid tanh hardtanh hardsigmoid hardswish hardshrink softshrink softplus "
          "threshold log_sigmoid log_sigmoid_forward",
          Metatype::kActivation, per_output(1));
  declare(entries, "glu", Metatype::kActivation, per_output(2));

  // Operators that carry LibTorch's pointwise tag need no entry. These lack it, in all or some of
  // their overloads.
  declare(entries,
          "abs absolute negative fix arccos arccosh arcsin arcsinh arctan arctan2 arctanh "
          "floor_divide remainder fmod pow float_power ldexp xlogy round clamp clip where "
          "masked_fill eq ne lt le gt ge not_equal less less_equal greater greater_equal isreal "
          "isinf isnan __and__ __or__ __xor__ __lshift__ __rshift__ bitwise_and bitwise_or "
          "bitwise_xor conj_physical diff special_expit special_logit special_erf special_erfc "
          "special_erfinv special_exp2 special_expm1 special_log1p special_ndtr special_sinc "
          "special_i0 special_gammaln special_digamma special_xlogy special_round "
          "bernoulli uniform normal normal_functional random exponential geometric cauchy "
          "log_normal poisson binomial",
          Metatype::kPointwise, per_output(1));
  declare(entries, "addcmul addcdiv addr _add_relu", Metatype::kPointwise, per_output(2));
  declare(entries, "lerp cross linalg_cross isclose polar", Metatype::kPointwise, per_output(3));
  declare(entries,
          "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine "
          "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
          Metatype::kPointwise, per_output(6));
  declare(entries,
          "dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout "
          "_fused_dropout",
          Metatype::kDropout, dropout_work);
}

void declare_normalizations(OperatorEntries& entries) {
  declare(entries,
          "batch_norm native_batch_norm _batch_norm_impl_index _native_batch_norm_legit "
          "_native_batch_norm_legit_functional _native_batch_norm_legit_no_training "
          "_batch_norm_with_update _batch_norm_no_update batch_norm_elemt cudnn_batch_norm "
          "miopen_batch_norm",
          Metatype::kBatchNorm, batch_norm_work);
  declare(entries, "instance_norm", Metatype::kNormalization, batch_norm_work);
  declare(entries, "layer_norm native_layer_norm group_norm native_group_norm",
          Metatype::kNormalization, per_input(kMomentFlops + kAffineFlops));
  declare(entries, "rms_norm _fused_rms_norm", Metatype::kNormalization, per_input(4));
  declare(entries, "_weight_norm _weight_norm_interface renorm", Metatype::kNormalization,
          per_input(3));
  declare(entries,
          "softmax _softmax _safe_softmax _masked_softmax log_softmax _log_softmax "
          "special_softmax special_log_softmax",
          Metatype::kSoftmax, per_input(kSoftmaxFlops));
}

void declare_reductions(OperatorEntries& entries) {
  declare(
      entries, "mean",
      {.metatype = Metatype::kReduction, .operands = {{"self", nullptr}}, .work = per_input(1)});
  declare(entries, "max min",
          {.metatype = Metatype::kReduction, .work = per_element(1), .subtype = extremum_subtype});
  declare(entries,
          "sum nansum nanmean prod amax amin argmax argmin all any _is_all_true _is_any_true "
          "count_nonzero cumsum cumprod cummax cummin sum_to_size trace bincount histc histogram "
          "median nanmedian kthvalue segment_reduce multinomial",
          Metatype::kReduction, per_input(1));
  declare(entries,
          "aminmax _aminmax norm norm_except_dim frobenius_norm linalg_vector_norm trapezoid trapz "
          "cumulative_trapezoid",
          Metatype::kReduction, per_input(2));
  declare(entries, "var std var_mean std_mean batch_norm_stats batch_norm_update_stats",
          Metatype::kReduction, per_input(kMomentFlops));
  declare(entries, "batch_norm_gather_stats batch_norm_gather_stats_with_counts",
          Metatype::kReduction, [](const OperatorCall& call) {
            return Work{.pointwise_flops = 2 * kMomentFlops * elements(call.argument("mean"))};
          });
  declare(entries, "logsumexp special_logsumexp logcumsumexp _logcumsumexp", Metatype::kReduction,
          per_input(4));
  declare(entries, "dist pairwise_distance", Metatype::kReduction, per_element(3));
  declare(entries, "cosine_similarity", Metatype::kReduction, per_element(6));
  declare(entries, "cdist _cdist_forward _euclidean_dist pdist _pdist_forward",
          Metatype::kReduction, distance_matrix_work);
  // Spectral and nuclear norms count as a Frobenius norm, which is a lower bound.
  declare(entries, "linalg_norm linalg_matrix_norm", Metatype::kReduction, per_input(2));
}

void declare_losses(OperatorEntries& entries) {
  declare(entries, "mse_loss l1_loss", Metatype::kLoss, per_element(3));
  declare(entries,
          "smooth_l1_loss huber_loss kl_div soft_margin_loss poisson_nll_loss margin_ranking_loss "
          "hinge_embedding_loss multi_margin_loss",
          Metatype::kLoss, per_element(4));
  declare(entries, "cosine_embedding_loss triplet_margin_loss", Metatype::kLoss, per_element(6));
  declare(entries, "binary_cross_entropy binary_cross_entropy_with_logits", Metatype::kLoss,
          per_element(8));
  declare(entries, "nll_loss nll_loss_nd nll_loss_forward nll_loss2d nll_loss2d_forward",
          Metatype::kLoss, nll_work);
  declare(entries, "cross_entropy_loss", Metatype::kLoss, cross_entropy_work);
  declare(entries, "ctc_loss _ctc_loss", Metatype::kLoss, ctc_work);
}

/// No metatype describes these, but their work is known.
void declare_transforms(OperatorEntries& entries) {
  declare(entries,
          "fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft fft_fft2 fft_ifft2 fft_rfft2 "
          "fft_irfft2 fft_hfft2 fft_ihfft2 fft_fftn fft_ifftn fft_rfftn fft_irfftn fft_hfftn "
          "fft_ihfftn _fft_r2c _fft_c2r _fft_c2c",
          Metatype::kUnknown, fft_work);
  declare(entries, "stft", Metatype::kUnknown,
          [](const OperatorCall& call) { return frames_work(call, call.results[0].toTensor()); });
  declare(entries, "istft", Metatype::kUnknown,
          [](const OperatorCall& call) { return frames_work(call, call.arguments[0].toTensor()); });
}

}  // namespace

void declare_arithmetic(OperatorEntries& entries) {
  declare_pointwise(entries);
  declare_normalizations(entries);
  declare_reductions(entries);
  declare_losses(entries);
  declare_transforms(entries);
}

}  // namespace netfold::detail
