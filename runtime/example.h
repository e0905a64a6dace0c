#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace netfold {

/// The arguments of one call of a model.
struct Example {
  Example() = default;
  Example(const at::Tensor& tensor) : args{tensor} {}
  Example(std::initializer_list<c10::IValue> args) : args(args) {}
  Example(std::vector<c10::IValue> args) : args(std::move(args)) {}

  /// The length of the first tensor's leading dimension, or 1.
  int64_t samples() const;

  std::vector<c10::IValue> args;
  /// For TorchScript models.
  std::map<std::string, c10::IValue> kwargs;
  /// Arguments in another language's own form. The others then only list the tensors in them.
  std::shared_ptr<void> foreign;
};

enum class Filler : uint8_t { kOnes, kZeros, kRandom };

/// One tensor that a model takes.
struct InputInfo {
  std::vector<int64_t> shape;
  at::ScalarType dtype = at::kFloat;
  Filler filler = Filler::kOnes;
  /// Empty for a positional argument.
  std::string keyword;
};

/// Random values come from a generator of their own, so the process's is left alone.
Example make_example(const std::vector<InputInfo>& infos, at::Device device = at::kCPU);

/// Examples to calibrate on: any range, such as a vector of tensors or a data loader.
class Data {
 public:
  /// Gives examples to its argument until that returns false.
  using Source = std::function<void(const std::function<bool(const Example&)>&)>;

  /// No data.
  Data() = default;
  explicit Data(Source source) : source_(std::move(source)) {}

  /// `transform` maps an item to an Example, or to something that converts to one. A range that is
  /// an lvalue must outlive this object.
  template <typename Range, typename Transform = std::identity>
    requires requires(Range& range) { range.begin() != range.end(); }
  Data(Range&& range, Transform transform = {})
      : source_([held = std::make_shared<std::tuple<Range>>(std::forward<Range>(range)),
                 transform](const auto& visit) {
          auto& items = std::get<0>(*held);
          bool wanted = true;
          for (auto&& item : items) {
            wanted = wanted && visit(Example(transform(item)));
            if (!wanted && !must_finish(items)) {
              return;
            }
          }
        }) {}

  explicit operator bool() const { return static_cast<bool>(source_); }
  void for_each(const std::function<bool(const Example&)>& visit) const { source_(visit); }

 private:
  /// LibTorch's loader with workers refuses to begin again until it has been read to its end.
  template <typename Range>
  static bool must_finish(const Range& range) {
    if constexpr (requires { range.options().workers; }) {
      return range.options().workers > 0;
    }
    return false;
  }

  Source source_;
};

}  // namespace netfold
