#include <netfold/graph/error.h>
#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/module_calls.h>
#include <netfold/runtime/detail/script_runner.h>
#include <netfold/runtime/models/map_tensors.h>
#include <netfold/runtime/suspend_tracing.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

namespace netfold::detail {
namespace {

namespace jit = torch::jit;

std::string class_name_of(const c10::ivalue::Object& object) {
  const auto& name = object.type()->name();
  return name ? name->name() : "Module";
}

bool enter(const c10::ivalue::Object& object) {
  return enter_module(&object, [&] { return class_name_of(object); });
}

c10::IValue through_hooks(Side side, const c10::IValue& value) {
  if (!is_tracing() || !module_has_hooks(side)) {
    return value;
  }
  try {
    return map_tensors(value, [&](const at::Tensor& x) { return run_module_hooks(side, x); });
  } catch (...) {
    innermost_frame()->exchange_failure(std::current_exception());
    throw;
  }
}

/// The interpreter runs these itself, so the dispatcher never sees them.
void register_markers() {
  constexpr auto kEffects = c10::AliasAnalysisKind::CONSERVATIVE;
  static const jit::RegisterOperators markers({
      jit::Operator(
          "netfold::enter(Any module) -> ()",
          [](jit::Stack& stack) { enter(jit::pop(stack).toObjectRef()); }, kEffects),
      jit::Operator(
          "netfold::leave() -> ()",
          [](jit::Stack& /*stack*/) {
            if (is_tracing()) {
              leave_scope();
            }
          },
          kEffects),
      jit::Operator(
          "netfold::given(Any value) -> Any",
          [](jit::Stack& stack) { stack.back() = through_hooks(Side::kInput, stack.back()); },
          kEffects),
      jit::Operator(
          "netfold::returned(Any value) -> Any",
          [](jit::Stack& stack) { stack.back() = through_hooks(Side::kOutput, stack.back()); },
          kEffects),
      jit::Operator(
          "netfold::completed(Any value) -> Any",
          [](jit::Stack& stack) {
            auto future = c10::make_intrusive<c10::ivalue::Future>(stack.back().type());
            future->markCompleted(jit::pop(stack));
            stack.emplace_back(std::move(future));
          },
          kEffects),
  });
}

/// Inlines every call, with markers around those of modules.
class Instrumenter {
 public:
  std::shared_ptr<jit::Graph> graph_of(jit::Function& function) {
    if (const auto found = done_.find(&function); found != done_.end()) {
      return found->second;
    }
    const std::shared_ptr<jit::Graph> graph = jit::toGraphFunction(function).graph()->copy();
    rewrite(*graph->block());
    return done_[&function] = graph;
  }

 private:
  static jit::Value* mark(jit::Graph& graph, const char* marker, c10::ArrayRef<jit::Value*> inputs,
                          const c10::TypePtr& result = nullptr) {
    jit::Node* node =
        graph.insertNode(graph.create(c10::Symbol::fromQualString(marker), inputs, result ? 1 : 0));
    return result ? node->output()->setType(result) : nullptr;
  }

  void rewrite(jit::Block& block) {
    for (auto at = block.nodes().begin(); at != block.nodes().end();) {
      jit::Node& node = **at++;
      for (jit::Block* inner : node.blocks()) {
        rewrite(*inner);
      }
      const jit::WithInsertPoint before(&node);
      if (jit::Value* replacement = inlined(node)) {
        node.output()->replaceAllUsesWith(replacement);
        node.destroy();
      }
    }
  }

  /// Null if the node stays.
  jit::Value* inlined(jit::Node& node) {
    jit::Graph& graph = *node.owningGraph();
    if (node.kind() == c10::prim::fork) {
      // After a wait the interpreter would go on in another thread, outside the open scopes.
      const std::shared_ptr<jit::Graph> body = node.g(c10::attr::Subgraph)->copy();
      rewrite(*body->block());
      return mark(graph, "netfold::completed", jit::insertGraph(graph, *body, node.inputs()),
                  node.output()->type());
    }
    if (node.kind() == c10::prim::CallFunction) {
      jit::Function& function = *node.input(0)->type()->expectRef<c10::FunctionType>().function();
      if (function.qualname().qualifiedName().contains("torch.backends.mha.") &&
          function.name() == "get_fastpath_enabled") {
        return graph.insertConstant(
            false);  // So attention layers run the same operators in every mode.
      }
      return function.isGraphFunction() && node.outputs().size() == 1
                 ? jit::insertGraph(graph, *graph_of(function), node.inputs().slice(1))[0]
                 : nullptr;
    }
    return node.kind() == c10::prim::CallMethod && node.outputs().size() == 1 ? inlined_method(node)
                                                                              : nullptr;
  }

  jit::Value* inlined_method(jit::Node& node) {
    jit::Graph& graph = *node.owningGraph();
    const std::string& name = node.s(c10::attr::name);
    const c10::TypePtr& self = node.input(0)->type();
    const auto type = self->cast<c10::ClassType>();
    jit::Function* method = type ? &type->getMethod(name) : nullptr;
    // Tracing calls a module's further uses forward1, forward2 and so on.
    const bool calls_module =
        self->is_module() && name.starts_with("forward") &&
        name.find_first_not_of("0123456789", std::strlen("forward")) == std::string::npos;
    std::vector<jit::Value*> inputs = node.inputs().vec();
    if (calls_module) {
      mark(graph, "netfold::enter", inputs[0]);
      for (jit::Value*& input : std::span(inputs).subspan(1)) {
        input = mark(graph, "netfold::given", input, input->type());
      }
    }
    jit::Value* result = nullptr;
    if (method != nullptr && method->isGraphFunction()) {
      result = jit::insertGraph(graph, *graph_of(*method), inputs)[0];
    } else {
      jit::Node* call =
          graph.insertNode(graph.create(c10::prim::CallMethod, inputs))->s_(c10::attr::name, name);
      result = call->output()->setType(node.output()->type());
    }
    if (calls_module) {
      result = mark(graph, "netfold::returned", result, result->type());
      mark(graph, "netfold::leave", {});
    }
    return result;
  }

  std::unordered_map<const jit::Function*, std::shared_ptr<jit::Graph>> done_;
};

jit::Code code_of(jit::Function& function) {
  static std::mutex mutex;
  static std::map<std::weak_ptr<jit::Graph>, jit::Code, std::owner_less<>> compiled;
  const std::scoped_lock lock(mutex);
  const std::shared_ptr<jit::Graph> source = jit::toGraphFunction(function).graph();
  if (const auto found = compiled.find(source); found != compiled.end()) {
    return found->second;
  }
  const SuspendTracing suspended;
  register_markers();
  std::erase_if(compiled, [](const auto& entry) { return entry.first.expired(); });
  return compiled[source] = jit::Code(Instrumenter().graph_of(function), function.name());
}

c10::IValue interpret(jit::Function& function, jit::Stack stack) {
  const jit::GraphOptimizerEnabledGuard as_written(false);
  jit::InterpreterState(code_of(function)).run(stack);
  return std::move(stack.front());
}

/// With the hooks that the module had when it was scripted, as Module::operator() runs them.
c10::IValue interpret_forward(const jit::Module& module, jit::Stack stack) {
  const auto arguments = [&] {
    return c10::ivalue::Tuple::create(jit::Stack(stack.begin() + 1, stack.end()));
  };
  for (jit::Function* hook : module.type()->getForwardPreHooks()) {
    if (const c10::IValue given = interpret(*hook, {stack[0], arguments()}); !given.isNone()) {
      const jit::Stack replaced =
          given.isTuple() ? given.toTupleRef().elements().vec() : jit::Stack{given};
      stack.resize(1);
      stack.insert(stack.end(), replaced.begin(), replaced.end());
    }
  }
  c10::IValue result = interpret(module.get_method("forward").function(), stack);
  for (jit::Function* hook : module.type()->getForwardHooks()) {
    const c10::IValue returned = interpret(*hook, {stack[0], arguments(), result});
    result = returned.isNone() ? result : returned;
  }
  return result;
}

}  // namespace

void describe_script(ModuleTree& tree, ModuleId parent, const std::string& field,
                     const jit::Module& module) {
  const auto object = module._ivalue();
  const c10::ClassType& type = *object->type();
  if (!type.hasAttribute("training")) {
    throw Error("wrap",
                "the TorchScript module is frozen, which turns its weights into constants. "
                "Wrap it before torch.jit.freeze.");
  }
  const ModuleId id = tree.add_module(parent, class_name_of(*object), field, object.get());
  std::vector<std::pair<size_t, c10::IValue>> held;
  for (size_t slot = 0; slot < type.numAttributes(); ++slot) {
    const c10::IValue& value = object->getSlot(slot);
    if (value.isTensor() && (type.is_parameter(slot) || type.is_buffer(slot))) {
      tree.add_weight(id, type.getAttributeName(slot), value.toTensor(), type.is_parameter(slot));
      held.emplace_back(slot, value);
    }
  }
  for (size_t slot = 0; slot < type.numAttributes(); ++slot) {
    if (const c10::IValue& value = object->getSlot(slot); value.isModule()) {
      describe_script(tree, id, type.getAttributeName(slot), value.toModule());
      held.emplace_back(slot, value);
    }
  }
  tree.watch([object, held = std::move(held)] {
    return std::ranges::any_of(held, [&](const auto& entry) {
      return !object->getSlot(entry.first).isSameIdentity(entry.second);
    });
  });
}

std::function<void()> save_script_state(const jit::Module& module) {
  std::vector<std::pair<jit::ObjectPtr, std::vector<c10::IValue>>> saved;
  for (const jit::Module& each : module.modules()) {
    saved.emplace_back(each._ivalue(), each._ivalue()->slots());
  }
  return [saved = std::move(saved)] {
    for (const auto& [object, slots] : saved) {
      for (size_t slot = 0; slot < slots.size(); ++slot) {
        object->setSlot(slot, slots[slot]);
      }
    }
  };
}

c10::IValue run_script(const jit::Module& module, const std::string& method, jit::Stack stack) {
  // If the method throws, the frame's end closes the scopes that it left open.
  const bool entered = enter(*module._ivalue());
  c10::IValue result;
  if (method == "forward") {
    for (c10::IValue& input : std::span(stack).subspan(1)) {
      input = through_hooks(Side::kInput, input);
    }
    result = through_hooks(Side::kOutput, interpret_forward(module, std::move(stack)));
  } else {
    result = interpret(module.get_method(method).function(), std::move(stack));
  }
  if (entered) {
    leave_scope();
  }
  return result;
}

}  // namespace netfold::detail
