#pragma once

#include <netfold/runtime/hooks/insertion_point.h>
#include <torch/nn/module.h>

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace netfold {

/// Lower priorities run first; equal ones in the order of registration.
namespace priority {
inline constexpr int kDefault = 0;
inline constexpr int kObservation = 1;
inline constexpr int kPruning = 2;
inline constexpr int kSparsity = 3;
inline constexpr int kQuantization = 11;
}  // namespace priority

/// What a hook does to the cost of the tensor that passes through it.
struct HookEffect {
  /// The share of values that it leaves non-zero.
  double density = 1;
  /// The width that it rounds values to.
  std::optional<int> bits = std::nullopt;
  /// Nodes, by address, of whose multiply-adds it leaves only a share, beyond what the density of
  /// their weights shows. That is attention with heads removed.
  std::vector<std::pair<std::string, double>> work_shares = {};
};

/// Sees or replaces a tensor at an insertion point. Its own operators are not traced. The network
/// owns it, so its parameters train, move between devices and are saved with the model's.
class Hook : public torch::nn::Module {
 public:
  /// Returns the replacement, or an undefined tensor to leave `tensor` as it is. It must not write
  /// into `tensor`, and is called from every thread that runs the network.
  virtual at::Tensor forward(const at::Tensor& tensor) = 0;

  virtual void on_attach(const InsertionPoint& /*point*/) {}
  virtual void on_detach(const InsertionPoint& /*point*/) {}

  /// True promises that the result depends on nothing but the input and the hook's parameters and
  /// buffers. It is then computed once for all the ports that share the hook and a tensor, and for
  /// a weight it is kept until one of those changes.
  virtual bool is_pure() const { return false; }
  /// True if in train mode it also draws random numbers. It then takes each forward's mode, and a
  /// pure one's result in training serves that forward only.
  virtual bool samples_in_training() const { return false; }
  /// True if it has parameters or buffers for the network to own.
  virtual bool has_state() const { return !parameters().empty() || !buffers().empty(); }
  virtual HookEffect effect() const { return {}; }
  /// A hook like this one with state of its own, for a copy of the network. Null, the default, lets
  /// the copy share this one.
  virtual std::shared_ptr<Hook> copy() const { return nullptr; }
};

namespace detail {
std::shared_ptr<Hook> function_hook(std::function<at::Tensor(const at::Tensor&)> function,
                                    std::shared_ptr<torch::nn::Module> owned = nullptr);
}

/// A Hook as it is, a torch::nn module from tensor to tensor, or a function of a tensor that
/// returns a tensor or nothing.
template <typename Source>
std::shared_ptr<Hook> make_hook(Source source) {
  if constexpr (std::convertible_to<Source, std::shared_ptr<Hook>>) {
    return source;
  } else if constexpr (requires { source.ptr(); }) {
    return make_hook(source.ptr());
  } else if constexpr (std::convertible_to<Source, std::shared_ptr<torch::nn::Module>>) {
    return detail::function_hook([source](const at::Tensor& x) { return source->forward(x); },
                                 source);
  } else if constexpr (std::is_void_v<std::invoke_result_t<Source&, const at::Tensor&>>) {
    return detail::function_hook([source = std::move(source)](const at::Tensor& x) mutable {
      source(x);
      return at::Tensor();
    });
  } else {
    return detail::function_hook(std::move(source));
  }
}

/// Asks for a hook at a point.
struct InsertionCommand {
  /// `fn` is anything that make_hook takes. An empty name is replaced by a free one.
  template <typename Fn>
  InsertionCommand(InsertionPoint point, Fn fn, int priority = priority::kDefault,
                   std::string name = "")
      : point(std::move(point)),
        hook(make_hook(std::move(fn))),
        priority(priority),
        name(std::move(name)) {}

  InsertionPoint point;
  std::shared_ptr<Hook> hook;
  int priority;
  /// Unique among the hooks at its point.
  std::string name;
  /// The algorithm that installed it; empty for the user.
  std::string owner;
  /// Its place in the order of registration; the network sets it.
  std::optional<int64_t> sequence;
};

/// True while a hook runs again for a gradient checkpoint's recomputation. A hook that both keeps
/// statistics and replaces its input can use this to count each forward once.
bool is_recomputing();

}  // namespace netfold
