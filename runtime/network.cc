#include <netfold/graph/error.h>
#include <netfold/runtime/detail/compressed_graph.h>
#include <netfold/runtime/detail/count_cost.h>
#include <netfold/runtime/detail/dry_run.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/network.h>
#include <netfold/runtime/suspend_tracing.h>

#include <sstream>

namespace netfold {
namespace {

using detail::NetworkState;
using detail::Tracer;

void require_iteration_scopes(const Tracer& tracer) {
  const auto snapshot = tracer.snapshot();
  for (const std::string& name : tracer.options().iteration_scopes) {
    if (snapshot->seen->iteration_classes.contains(name)) {
      continue;
    }
    std::vector<std::string> classes;
    for (const ModuleInfo& module : snapshot->tree->modules()) {
      classes.push_back(module.scope.class_name());
    }
    const bool unannounced = snapshot->guesses_scopes && std::ranges::contains(classes, name);
    throw Error("wrap",
                "iteration_scopes entry \"" + name + "\" names no module that was called." +
                    (unannounced ? " A torch::nn module shows its calls only if its forward "
                                   "begins with `netfold::ModuleScope scope(*this);`."
                                 : nearest_names(name, classes)));
  }
}

/// A name that is neither in the graph nor an operator is a mistake, which would match nothing in
/// silence.
void require_known_operators(const Pattern& pattern, const Graph& graph) {
  for (const std::string& name : pattern.operators()) {
    if (std::ranges::contains(graph.nodes(), name, &Node::op)) {
      continue;
    }
    std::vector<std::string> names;
    for (const c10::OperatorName& each : c10::Dispatcher::singleton().getAllOpNames()) {
      names.push_back(each.name.starts_with("aten::") ? each.name.substr(std::strlen("aten::"))
                                                      : each.name);
    }
    if (!std::ranges::contains(names, name)) {
      throw Error("Pattern", "\"" + name + "\" is neither a metatype nor an operator." +
                                 nearest_names(name, std::move(names)));
    }
  }
}

}  // namespace

Network::Network(std::shared_ptr<Model> model, const Example& example, WrapOptions options) {
  const SuspendTracing suspended;
  auto tracer = std::make_shared<Tracer>(
      TracingOptions{options.iteration_scopes, options.fold_loops, options.comparators},
      model->describe({}), model->guesses_scopes());
  state_ = std::make_shared<NetworkState>(
      model, tracer, ScopeFilter(options.ignored_scopes, options.target_scopes), false);
  options.more_examples.insert(options.more_examples.begin(), example);
  for (const Example& each : options.more_examples) {
    detail::record_example(*model, tracer, each, options.record_training, "wrap");
    state_->examples.push_back(model->copy(each));
  }
  require_matches(state_->filter, "wrap");
  require_iteration_scopes(*tracer);
  for (const Comparator& comparator : options.comparators) {
    comparator.selector.require_match(graph().nodes(), {}, "wrap", "comparator");
  }
  state_->on_recorded = std::move(options.on_recorded);
  state_->record_training = options.record_training;
  state_->announce_recording();
}

std::shared_ptr<torch::nn::Module> Network::ptr() const { return state_; }

Graph Network::graph() const { return state_->tracer->snapshot()->paths->graph; }

Graph Network::compressed_graph() const { return detail::compressed_graph(*state_->snapshot()); }

std::shared_ptr<const ModuleTree> Network::modules() const { return state_->snapshot()->tree; }

CostReport Network::cost() const { return detail::count_cost(*state_->snapshot()); }

std::vector<InputInfo> Network::input_infos() const {
  std::vector<InputInfo> infos;
  const auto add = [&](const c10::IValue& value, const std::string& keyword) {
    detail::map_tensors(value, [&](const at::Tensor& tensor) {
      const auto shape = detail::shape_of(tensor);
      infos.push_back({{shape.begin(), shape.end()}, tensor.scalar_type(), Filler::kOnes, keyword});
      return tensor;
    });
  };
  require_example("input_infos");
  const Example& example = state_->examples.front();
  for (const c10::IValue& value : example.args) {
    add(value, "");
  }
  for (const auto& [keyword, value] : example.kwargs) {
    add(value, keyword);
  }
  return infos;
}

const std::vector<Example>& Network::examples() const { return state_->examples; }

void Network::require_example(std::string_view function) const {
  if (examples().empty()) {
    throw Error(function,
                "the network was loaded from a file that could not describe its example. Give one "
                "to net.record first.");
  }
}

void Network::dummy_forward() const {
  require_example("dummy_forward");
  dry_run(state_->examples.front());
}

bool Network::dry_run(const Example& example) const {
  detail::Session session{tracer()};
  detail::dry_run(*state_->model, session, example, false);
  return !session.left_path;
}

std::string Network::explain(const Example& example) const {
  std::ostringstream dump;
  detail::Session session{.tracer = std::make_shared<Tracer>(*tracer()), .dump = &dump};
  try {
    detail::dry_run(*state_->model, session, example, false);
  } catch (const UnrecordedPath& error) {
    dump << error.what() << "\n";
  }
  return dump.str();
}

void Network::record(const Example& example) {
  const SuspendTracing suspended;
  if (detail::record_example(*state_->model, tracer(), example, state_->record_training,
                             "record") ||
      examples().empty()) {
    state_->examples.push_back(state_->model->copy(example));
  }
  state_->announce_recording();
}

void Network::rebuild_graph() {
  require_example("rebuild_graph");
  const SuspendTracing suspended;
  const auto last = state_->tracer->snapshot();
  state_->record_anew("rebuild_graph", [&](const detail::Points& points) {
    for (const InsertionCommand& command : *last->commands) {
      points.resolve(command.point, "rebuild_graph");
    }
    return *last->commands;
  });
}

std::vector<PatternMatch> Network::find(const Pattern& pattern, MatchOptions options) const {
  require_known_operators(pattern, graph());
  return pattern.find(graph(), options);
}

std::vector<std::string> Network::modules_of_type(const std::string& class_name) const {
  const auto tree = modules();
  std::vector<std::string> paths;
  for (ModuleId id = 0; std::cmp_less(id, tree->modules().size()); ++id) {
    const ModuleInfo& module = tree->modules()[id];
    if (module.canonical == id && module.scope.class_name() == class_name) {
      paths.push_back(module.scope.path());
    }
  }
  return paths;
}

bool Network::in_weighted_layer(const std::string& name) const {
  const auto tree = modules();
  const Graph recorded = graph();
  const Node* node = recorded.find(name);
  return tree->in_weighted_layer(
      node != nullptr ? node->scope
                      : tree->modules()[tree->module_named(name, "in_weighted_layer")].scope);
}

std::vector<NodeId> Network::nodes_of(const std::string& module) const {
  const auto tree = modules();
  const Graph recorded = graph();
  const Scope& scope = tree->modules()[tree->module_named(module, "nodes_of")].scope;
  std::vector<NodeId> nodes;
  std::ranges::copy_if(recorded.order(), std::back_inserter(nodes),
                       [&](NodeId id) { return scope.contains(recorded[id].scope); });
  return nodes;
}

std::vector<std::string> Network::unseen() const { return state_->tracer->unseen(); }

std::vector<InsertionPoint> Network::insertion_points(const PointFilter& filter) const {
  if (filter.pattern) {
    require_known_operators(*filter.pattern, graph());
  }
  return state_->snapshot()->points().list(filter, state_->filter);
}

const ScopeFilter& Network::scope_filter() const { return state_->filter; }

void Network::require_matches(const ScopeFilter& filter, std::string_view function) const {
  filter.require_matches(graph().nodes(), detail::weighted_scopes(*modules()), function);
}

void Network::register_insertion_command(InsertionCommand command) {
  command.sequence.reset();
  state_->queued_commands.push_back(std::move(command));
}

void Network::register_algorithm(std::shared_ptr<AlgorithmBuilder> builder) {
  if (!builder) {
    throw Error("register_algorithm", "the builder is null.");
  }
  state_->queued_builders.push_back(std::move(builder));
}

Controller Network::commit() {
  const SuspendTracing suspended;
  auto commands = std::exchange(state_->queued_commands, {});
  auto builders = std::exchange(state_->queued_builders, {});
  std::ranges::stable_sort(builders, {}, &AlgorithmBuilder::priority);
  Network draft = fork();
  draft.state_->queued_commands = std::move(commands);
  draft.state_->install_queued("");
  Controller::Algorithms algorithms;
  for (const auto& builder : builders) {
    if (std::shared_ptr<Algorithm> algorithm = builder->build(draft)) {
      algorithms.push_back(std::move(algorithm));
    }
    draft.state_->install_queued(builder->name());
  }
  const auto next = draft.state_->snapshot();
  detail::require_finished_where_packed(*next, state_->algorithms);
  detail::require_finished_where_packed(*next, algorithms);
  state_->adopt(*next, Detach::kYes);
  if (draft.examples().size() != examples().size()) {
    state_->examples = draft.examples();
    state_->announce_recording();
  }
  std::ranges::copy(algorithms, std::back_inserter(state_->algorithms));
  return Controller(std::move(algorithms));
}

const Controller::Algorithms& Network::algorithms() const { return state_->algorithms; }

int64_t Network::release_float_weights() {
  const SuspendTracing suspended;
  const auto snapshot = state_->snapshot();
  int64_t bytes = 0;
  for (const WeightId id : detail::replaced_weights(*snapshot)) {
    if (const at::Tensor& weight = snapshot->tree->weights()[id].tensor;
        !detail::is_released(weight)) {
      bytes += static_cast<int64_t>(weight.nbytes());
      detail::release(weight);
    }
  }
  return bytes;
}

Network Network::fork() const {
  Network fork(std::make_shared<NetworkState>(state_->model, std::make_shared<Tracer>(*tracer()),
                                              state_->filter, true));
  fork.state_->examples = state_->examples;
  fork.state_->record_training = state_->record_training;
  return fork;
}

Network Network::copy_onto(std::shared_ptr<Model> model) const {
  const auto last = state_->snapshot();
  auto tracer = std::make_shared<Tracer>(*state_->tracer);
  tracer->update([&](detail::Snapshot& next) {
    next.tree = std::make_shared<ModuleTree>(model->describe(last->tree->successor()));
    next.commands = std::make_shared<std::vector<InsertionCommand>>();
  });
  Network copy(std::make_shared<NetworkState>(std::move(model), tracer, state_->filter, false));
  copy.state_->examples = state_->examples;
  copy.state_->record_training = state_->record_training;
  copy.state_->on_recorded = state_->on_recorded;
  std::unordered_map<const Hook*, std::shared_ptr<Hook>> copies;
  for (InsertionCommand command : *last->commands) {
    const auto [hook, first] = copies.try_emplace(command.hook.get());
    hook->second = first ? command.hook->copy() : hook->second;
    command.hook = hook->second ? hook->second : command.hook;
    copy.state_->queued_commands.push_back(std::move(command));
  }
  copy.state_->install_queued("");
  // A copy of a placeholder has its full size.
  if (std::ranges::any_of(last->tree->weights(), detail::is_released, &WeightInfo::tensor)) {
    copy.release_float_weights();
  }
  return copy;
}

const std::shared_ptr<Model>& Network::model() const { return state_->model; }

std::shared_ptr<Tracer> Network::tracer() const {
  state_->follow_model();
  return state_->tracer;
}

OutputListener Network::announce_forward(const Repeat& repeat) const {
  const auto snapshot = state_->tracer->snapshot();
  if (snapshot->plan->forwards.empty()) {
    return nullptr;
  }
  const SuspendTracing suspended;
  const auto rerun = [&](std::vector<InsertionCommand> hooks) {
    detail::Session session{std::make_shared<Tracer>(*tracer())};
    session.tracer->update([&](detail::Snapshot& next) {
      for (InsertionCommand& command : hooks) {
        command.point = next.points().resolve(command.point, "Network");
      }
      next.commands = std::make_shared<std::vector<InsertionCommand>>(std::move(hooks));
    });
    Outputs outputs;
    const OutputListener keep = [&](const Outputs& given) { outputs = given; };
    detail::dry_run(*state_->model, session, [&] { repeat(session, {.on_outputs = keep}); }, false);
    return outputs;
  };
  std::vector<OutputListener> listeners;
  for (const auto& hook : snapshot->plan->forwards) {
    if (OutputListener listener = hook->before_forward(rerun)) {
      listeners.push_back(std::move(listener));
    }
  }
  return [snapshot, listeners = std::move(listeners)](const Outputs& outputs) {
    for (const OutputListener& listener : listeners) {
      listener(outputs);
    }
  };
}

}  // namespace netfold
