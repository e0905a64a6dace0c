#include <netfold/runtime/detail/checkpoint_region.h>

namespace netfold::detail {

void CheckpointRegion::begin() {
  for (Frame* frame = current_frame(); frame != nullptr; frame = frame->outer().get()) {
    const auto script = std::make_shared<Script>();
    frame->begin_script(script);
    layers_.insert(layers_.begin(),
                   {frame->weak_from_this(), frame->tracer(), frame->snapshot(), script});
  }
}

void CheckpointRegion::end() {
  for (Layer& layer : layers_) {
    if (const auto frame = std::exchange(layer.frame, {}).lock()) {
      frame->end_script();
    }
  }
}

CheckpointRegion::Repetition::Repetition(const CheckpointRegion& region) {
  std::shared_ptr<Frame> frame;
  for (const Layer& layer : region.layers_) {
    frame = std::make_shared<Frame>(layer.tracer, layer.snapshot, layer.script, frame);
    activations_.emplace_back(frame);
  }
}

CheckpointRegion::Repetition::~Repetition() {
  while (!activations_.empty()) {
    activations_.pop_back();
  }
}

}  // namespace netfold::detail
