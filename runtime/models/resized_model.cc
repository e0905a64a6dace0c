#include <netfold/runtime/models/resized_model.h>

namespace netfold::detail {
namespace {

class SubstitutedModel : public Model {
 public:
  SubstitutedModel(std::shared_ptr<Model> base, Weights weights)
      : base_(std::move(base)), weights_(std::move(weights)) {}

  ModuleTree describe(ModuleTree tree) const override {
    tree = base_->describe(std::move(tree));
    for (const auto& [name, tensor] : weights_) {
      if (const WeightId id = tree.find_weight(name); id != kNoWeight) {
        tree.substitute(id, tensor);
      }
    }
    return tree;
  }
  bool guesses_scopes() const override { return base_->guesses_scopes(); }
  bool is_training() const override { return base_->is_training(); }
  void train(bool on) override { base_->train(on); }
  std::function<void()> save_state() override { return base_->save_state(); }
  Example copy(const Example& example) const override { return base_->copy(example); }
  std::optional<Example> without_foreign(const Example& example) const override {
    return base_->without_foreign(example);
  }
  std::vector<std::string> transient_weights() const override { return base_->transient_weights(); }
  void run(Session& session, const Example& example) override { base_->run(session, example); }

  void expose(torch::nn::Module& network) const override {
    torch::nn::Module original;
    base_->expose(original);
    mirror(original, describe({}), network);
  }

  std::shared_ptr<Model> with_weights(const Weights& weights) const override {
    return std::make_shared<SubstitutedModel>(base_, weights);
  }

 private:
  static void mirror(const torch::nn::Module& original, const ModuleTree& tree,
                     torch::nn::Module& into) {
    const auto substitute = [&](const at::Tensor& tensor) {
      return tree.weights()[tree.weight_of(tensor)].tensor;
    };
    for (const auto& parameter : original.named_parameters(false)) {
      const at::Tensor tensor = substitute(parameter.value());
      into.register_parameter(parameter.key(), tensor, tensor.requires_grad());
    }
    for (const auto& buffer : original.named_buffers(false)) {
      into.register_buffer(buffer.key(), substitute(buffer.value()));
    }
    for (const auto& child : original.named_children()) {
      const auto copy = std::make_shared<torch::nn::Module>(child.value()->name());
      mirror(*child.value(), tree, *into.register_module(child.key(), copy));
    }
  }

  std::shared_ptr<Model> base_;
  Weights weights_;
};

}  // namespace

std::shared_ptr<Model> resized_model(const std::shared_ptr<Model>& model, const Weights& weights) {
  const std::shared_ptr<Model> copy = model->with_weights(weights);
  return copy ? copy : std::make_shared<SubstitutedModel>(model, weights);
}

}  // namespace netfold::detail
