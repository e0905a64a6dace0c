#include <ATen/ops/empty.h>
#include <absl/strings/str_cat.h>
#include <c10/util/accumulate.h>
#include <netfold/compression/sparsity/selection.h>
#include <netfold/graph/error.h>

#include <array>
#include <bit>
#include <cmath>
#include <span>

namespace netfold {
namespace {

constexpr int kDigitBits = 16;
constexpr uint32_t kDigits = 1U << kDigitBits;

/// The importances of one tensor, worked out as they are read.
class Importances {
 public:
  Importances(const at::Tensor& weight, WeightImportance importance, std::string_view function,
              std::string_view name) {
    if (!weight.defined() || !weight.is_floating_point() || weight.is_meta() ||
        weight.layout() != at::kStrided) {
      throw Error(function,
                  std::string(name) + " must be a dense tensor of floating-point values.");
    }
    tensor_ = weight.detach().to(at::kCPU, at::kFloat).contiguous();
    values_ = {tensor_.const_data_ptr<float>(), static_cast<size_t>(tensor_.numel())};
    double squares = 0;
    for (const double value : values_) {
      squares += value * value;
    }
    if (!std::isfinite(squares)) {
      throw Error(function, std::string(name) + " holds NaN or infinity.");
    }
    if (importance == WeightImportance::kNormedAbs && squares > 0) {
      scale_ = 1 / std::sqrt(squares);
    }
  }

  void spare(const at::Tensor& mask) {
    TORCH_CHECK(mask.sizes() == tensor_.sizes(), "a mask must have the shape of its weight");
    spared_ = mask.to(at::kCPU, at::kBool).contiguous();
    is_spared_ = spared_.const_data_ptr<bool>();
  }

  size_t size() const { return values_.size(); }

  /// The bits of floats that are not negative sort as the floats do.
  uint32_t key(size_t index) const {
    if (is_spared_ != nullptr && is_spared_[index]) {
      return std::numeric_limits<uint32_t>::max();
    }
    return std::bit_cast<uint32_t>(static_cast<float>(std::abs(values_[index]) * scale_));
  }

 private:
  at::Tensor tensor_;
  std::span<const float> values_;
  double scale_ = 1;
  at::Tensor spared_;
  const bool* is_spared_ = nullptr;
};

/// All smaller keys are removed, and the first `ties` that are equal.
struct Threshold {
  uint32_t key;
  int64_t ties;
};

/// The digit that the `remaining`-th smallest entry has. Takes the smaller entries off `remaining`.
uint32_t digit_at(const std::vector<int64_t>& histogram, int64_t& remaining) {
  uint32_t digit = 0;
  while (remaining > histogram[digit]) {
    remaining -= histogram[digit++];
  }
  return digit;
}

/// Radix selection: one pass finds the upper half of the key, and another the lower.
Threshold find_threshold(const std::vector<Importances>& sources, int64_t removed) {
  std::vector<int64_t> histogram(kDigits);
  for (const Importances& source : sources) {
    for (size_t i = 0; i < source.size(); ++i) {
      ++histogram[source.key(i) >> kDigitBits];
    }
  }
  const uint32_t upper = digit_at(histogram, removed);

  histogram.assign(kDigits, 0);
  for (const Importances& source : sources) {
    for (size_t i = 0; i < source.size(); ++i) {
      if (const uint32_t key = source.key(i); key >> kDigitBits == upper) {
        ++histogram[key % kDigits];
      }
    }
  }
  const uint32_t lower = digit_at(histogram, removed);
  return {.key = upper << kDigitBits | lower, .ties = removed};
}

}  // namespace

std::vector<at::Tensor> magnitude_masks(at::TensorList weights, double level,
                                        WeightImportance importance, at::TensorList spared) {
  if (!(level >= 0 && level <= 1)) {
    throw Error("magnitude_masks", absl::StrCat("level is ", level, ", but must be from 0 to 1."));
  }
  std::vector<Importances> sources;
  int64_t total = 0;
  for (const at::Tensor& weight : weights) {
    sources.emplace_back(weight, importance, "magnitude_masks",
                         absl::StrCat("weights[", sources.size(), "]"));
    if (!spared.empty()) {
      sources.back().spare(spared.at(sources.size() - 1));
    }
    total += weight.numel();
  }
  Threshold threshold = find_threshold(sources, std::llround(level * static_cast<double>(total)));

  std::vector<at::Tensor> masks;
  for (size_t index = 0; index < sources.size(); ++index) {
    const Importances& source = sources[index];
    const at::Tensor mask = at::empty(weights[index].sizes(), at::kBool);
    bool* keep = mask.mutable_data_ptr<bool>();
    for (size_t i = 0; i < source.size(); ++i) {
      const uint32_t key = source.key(i);
      keep[i] = key == threshold.key ? threshold.ties-- <= 0 : key > threshold.key;
    }
    masks.push_back(mask.to(weights[index].device()));
  }
  return masks;
}

at::Tensor two_of_four_mask(const at::Tensor& weight, int64_t input_axis) {
  constexpr size_t kGroup = 4;
  const Importances source(weight, WeightImportance::kAbs, "two_of_four_mask", "The weight");
  if (input_axis < -weight.dim() || input_axis >= weight.dim() ||
      weight.size(input_axis) % kGroup != 0) {
    throw Error("two_of_four_mask",
                absl::StrCat("A weight of shape ", c10::str(weight.sizes()), " has no axis ",
                             input_axis, " whose size is a multiple of 4."));
  }
  const int64_t axis = input_axis < 0 ? input_axis + weight.dim() : input_axis;
  const auto stride = static_cast<size_t>(c10::multiply_integers(weight.sizes().slice(axis + 1)));
  const at::Tensor mask = at::empty(weight.sizes(), at::kBool);
  bool* keep = mask.mutable_data_ptr<bool>();
  for (size_t block = 0; block < source.size(); block += kGroup * stride) {
    for (size_t first = block; first < block + stride; ++first) {
      std::array<uint32_t, kGroup> keys{};
      for (size_t i = 0; i < kGroup; ++i) {
        keys[i] = source.key(first + i * stride);
      }
      for (size_t i = 0; i < kGroup; ++i) {
        int weaker = 0;
        for (size_t j = 0; j < kGroup; ++j) {
          weaker += static_cast<int>(j < i ? keys[j] <= keys[i] : keys[j] < keys[i]);
        }
        keep[first + i * stride] = weaker >= 2;
      }
    }
  }
  return mask.to(weight.device());
}

}  // namespace netfold
