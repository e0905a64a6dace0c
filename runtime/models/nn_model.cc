#include <netfold/graph/error.h>
#include <netfold/runtime/models/nn_model.h>

namespace netfold::detail {
namespace {

void add_subtree(ModuleTree& tree, ModuleId parent, const std::string& field,
                 const torch::nn::Module& module) {
  const ModuleId id = tree.add_module(parent, plain_class_name(module.name()), field, &module);
  for (const auto& parameter : module.named_parameters(false)) {
    tree.add_weight(id, parameter.key(), parameter.value(), true);
  }
  for (const auto& buffer : module.named_buffers(false)) {
    tree.add_weight(id, buffer.key(), buffer.value(), false);
  }
  for (const auto& child : module.named_children()) {
    add_subtree(tree, id, child.key(), *child.value());
  }
}

using Modes = std::vector<std::pair<torch::nn::Module*, bool>>;

void collect_modes(torch::nn::Module& module, Modes& modes) {
  modes.emplace_back(&module, module.is_training());
  for (const auto& child : module.children()) {
    collect_modes(*child, modes);
  }
}

class NnModel : public Model {
 public:
  NnModel(std::shared_ptr<torch::nn::Module> module, NnCall call)
      : module_(std::move(module)), call_(std::move(call)) {}

  ModuleTree describe(ModuleTree tree) const override {
    return detail::describe(*module_, std::move(tree));
  }
  bool guesses_scopes() const override { return true; }
  bool is_training() const override { return module_->is_training(); }
  void train(bool on) override { module_->train(on); }

  std::function<void()> save_state() override {
    Modes modes;
    collect_modes(*module_, modes);
    // train() reaches a module's children too, so parents go first.
    return [modes = std::move(modes)] {
      for (const auto& [module, training] : modes) {
        if (module->is_training() != training) {
          module->torch::nn::Module::train(training);
        }
      }
    };
  }

  void run(Session& session, const Example& example) override {
    if (!example.kwargs.empty()) {
      throw Error("wrap", "a torch::nn model takes no keyword arguments, but the example has \"" +
                              example.kwargs.begin()->first + "\".");
    }
    NumberedForward forward(session, {.training = is_training()});
    call_(forward, forward.inputs(example.args));
  }

  void expose(torch::nn::Module& network) const override {
    for (const auto& parameter : module_->named_parameters(false)) {
      network.register_parameter(parameter.key(), parameter.value(), parameter->requires_grad());
    }
    for (const auto& buffer : module_->named_buffers(false)) {
      network.register_buffer(buffer.key(), buffer.value());
    }
    for (const auto& child : module_->named_children()) {
      network.register_module(child.key(), child.value());
    }
  }

 private:
  std::shared_ptr<torch::nn::Module> module_;
  NnCall call_;
};

}  // namespace

ModuleTree describe(const torch::nn::Module& root, ModuleTree tree) {
  add_subtree(tree, kNoModule, "", root);
  return tree;
}

std::shared_ptr<torch::nn::Module> find_submodule(const std::shared_ptr<torch::nn::Module>& root,
                                                  const ModuleTree& tree, const std::string& name) {
  const std::string& path = tree.modules()[tree.module_named(name, "module")].scope.path();
  return path.empty() ? root : root->named_modules("", false)[path];
}

std::shared_ptr<Model> nn_model(std::shared_ptr<torch::nn::Module> module, NnCall call) {
  return std::make_shared<NnModel>(std::move(module), std::move(call));
}

}  // namespace netfold::detail
