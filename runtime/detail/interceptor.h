#pragma once

#include <netfold/runtime/detail/frame.h>

namespace netfold::detail {

inline constexpr const char* kNoSymbolicTracing =
    "torch.export, torch.fx, torch.jit.script, torch.onnx.export and torch.compile's graphs would "
    "leave out this network's hooks and give the float model. To export the compressed network, "
    "use netfold.export_onnx or netfold.freeze. torch.compile(net) "
    "without fullgraph runs it uncompiled. "
    "If the model calls compiled functions, use torch.compiler.set_stance(\"force_eager\").";

/// The innermost frame that sees this thread's operators, or null.
Frame* current_frame();
/// The same, but also while tracing is suspended, as it is inside hooks.
Frame* innermost_frame();

/// Sends this thread's operators, and those of the tasks that it hands to LibTorch's workers, to
/// `frame` until it goes out of scope.
class Activation {
 public:
  explicit Activation(std::shared_ptr<Frame> frame);
  Activation(const Activation&) = delete;
  Activation& operator=(const Activation&) = delete;
  ~Activation();

  Frame& frame() const { return *frame_; }

 private:
  std::shared_ptr<Frame> frame_;
  c10::DebugInfoGuard carrier_;
  bool was_included_;
  bool was_excluded_;
  /// How many levels each frame outside had open; an exception may skip the calls that close them.
  absl::InlinedVector<size_t, 2> outer_depths_;
};

/// The frame that a new frame of `tracer` nests in. A network never sees a call twice.
std::shared_ptr<Frame> frame_around(const Tracer& tracer);

}  // namespace netfold::detail
