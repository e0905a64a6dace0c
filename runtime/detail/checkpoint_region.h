#pragma once

#include <netfold/runtime/detail/interceptor.h>

#include <list>

namespace netfold::detail {

/// A stretch of a forward that the backward pass runs again, as a gradient checkpoint does. By then
/// the forward has ended, so the region notes which node each call was, and gives the repetition
/// the same hooks.
class CheckpointRegion {
 public:
  /// Around the first run, on its thread. They do nothing if no network is active.
  void begin();
  void end();

  /// Sends this thread's operators through the first run's hooks until it goes out of scope.
  class Repetition {
   public:
    explicit Repetition(const CheckpointRegion& region);
    Repetition(const Repetition&) = delete;
    Repetition& operator=(const Repetition&) = delete;
    ~Repetition();

   private:
    std::list<Activation> activations_;
  };

 private:
  struct Layer {
    std::weak_ptr<Frame> frame;
    std::shared_ptr<Tracer> tracer;
    std::shared_ptr<const Snapshot> snapshot;
    std::shared_ptr<Script> script;
  };

  /// One for each frame that was active, outermost first.
  std::vector<Layer> layers_;
};

}  // namespace netfold::detail
