#include <c10/core/InferenceMode.h>
#include <netfold/compression/checkpoint/checkpoint.h>
#include <netfold/compression/checkpoint/detail/decoder.h>
#include <netfold/compression/checkpoint/detail/encoder.h>
#include <netfold/compression/checkpoint/detail/saved_examples.h>
#include <netfold/compression/checkpoint/detail/saved_graph.h>
#include <netfold/compression/checkpoint/detail/saved_hooks.h>
#include <netfold/compression/checkpoint/detail/saved_model.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold {
namespace {

using namespace detail;

// The file's metadata. docs/checkpoints.md describes each entry.
constexpr const char* kFormat = "netfold.format";
constexpr const char* kModel = "netfold.model";
constexpr const char* kNetwork = "netfold.network";
constexpr const char* kGraph = "netfold.graph";
constexpr const char* kHooks = "netfold.hooks";
constexpr const char* kAlgorithms = "netfold.algorithms";
constexpr const char* kVersion = "1";

NetworkState& state_of(const Network& net) { return static_cast<NetworkState&>(*net.ptr()); }

template <typename Items, typename Text>
std::vector<std::string> texts_of(const Items& items, Text text) {
  std::vector<std::string> texts;
  std::ranges::transform(items, std::back_inserter(texts), text);
  return texts;
}

std::vector<std::string> selectors_of(const std::vector<Comparator>& comparators) {
  return texts_of(comparators, [](const Comparator& each) { return each.selector.str(); });
}

Fields saved_network(const NetworkState& state) {
  const TracingOptions& options = state.tracer->options();
  return {{"ignored_scopes", texts_of(state.filter.ignored(), &Selector::str)},
          {"target_scopes", texts_of(state.filter.targets(), &Selector::str)},
          {"iteration_scopes", options.iteration_scopes},
          {"fold_loops", options.fold_loops},
          {"record_training", state.record_training},
          {"comparators", selectors_of(options.comparators)},
          {"examples", saved_examples(*state.model, state.examples)}};
}

/// The network without its hooks.
Network restore_network(std::shared_ptr<Model> model, ModuleTree tree, const Restored& saved,
                        const Restored& graph, const LoadOptions& options) {
  if (saved.strings("comparators") != selectors_of(options.comparators)) {
    throw Error(
        "load",
        absl::StrCat(
            "give the comparators that the network was wrapped with, which have the selectors [",
            absl::StrJoin(saved.strings("comparators"), ", "), "]."));
  }
  auto tracer =
      std::make_shared<Tracer>(TracingOptions{saved.strings("iteration_scopes"),
                                              saved.boolean("fold_loops"), options.comparators},
                               std::move(tree), model->guesses_scopes());
  tracer->update([&](Snapshot& next) { restore_graph(graph, next); });
  const auto state = std::make_shared<NetworkState>(
      std::move(model), tracer,
      ScopeFilter(saved.strings("ignored_scopes"), saved.strings("target_scopes")), false);
  state->record_training = saved.boolean("record_training");
  state->on_recorded = options.on_recorded;
  return Network(state);
}

void check_format(const TensorFile& file) {
  const auto found = file.metadata.find(kFormat);
  if (found == file.metadata.end()) {
    throw Error("load", "it is a safetensors file, but not one that netfold's save wrote.");
  }
  if (found->second != kVersion) {
    throw Error("load", absl::StrCat("it has the format ", in_quotes(found->second),
                                     ", and this version of netfold reads format ", kVersion,
                                     ". Use a newer one."));
  }
}

/// A file's network, checked and built. The model is not yet written.
struct Opened {
  Opened(const std::shared_ptr<Model>& model, const TensorFile& file, const LoadOptions& options)
      : decoder(file, device_of(*model)),
        weights(decoder.read(kModel), file, model),
        settings(decoder.read(kNetwork)),
        net(restore_network(weights.model(), weights.model()->describe(weights.numbering()),
                            settings, decoder.read(kGraph), options)) {
    const Restored hooks = decoder.read(kHooks);
    decoder.describe_hooks(hooks.children("hooks"));
    state_of(net).queued_commands = restore_commands(hooks.children("points"));
    state_of(net).install_queued("");
    state_of(net).algorithms = restore_algorithms(decoder.read(kAlgorithms), net);
  }

  Decoder decoder;
  SavedWeights weights;
  Restored settings;
  Network net;
};

/// Runs `step`. Whatever goes wrong becomes an Error from `function` that begins with `context`.
template <typename Step>
auto explained(std::string_view function, const std::string& context, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    const std::string text = error.what();
    throw Error(function, context + (text.starts_with("[config]") ? "it is damaged: " : "") +
                              text.substr(text.find("] ") + 2));
  } catch (const c10::Error& error) {
    throw Error(function, context + error.what_without_backtrace());
  }
}

}  // namespace

void save(const Network& net, const std::filesystem::path& path, const SaveOptions& options) {
  const SuspendTracing suspended;
  const c10::InferenceMode normal(false);
  const NetworkState& state = state_of(net);
  if (!state.queued_commands.empty() || !state.queued_builders.empty()) {
    throw Error("save",
                "the network has hooks or algorithms that are only queued. Commit them first.");
  }
  const auto snapshot = state.snapshot();
  TensorFile file;
  Encoder encoder(file, *snapshot->commands);
  file.metadata["format"] = "pt";
  file.metadata[kFormat] = kVersion;
  encoder.write(kModel,
                saved_model(*state.model, *snapshot->tree, snapshot->corrections != nullptr, file));
  encoder.write(kNetwork, saved_network(state));
  encoder.write(kGraph, saved_graph(*snapshot));
  encoder.write(kAlgorithms,
                saved_algorithms(state.algorithms, *snapshot->commands, options.skip_custom));
  encoder.write_hooks(kHooks, saved_commands(*snapshot->commands, options.skip_custom));
  explained("save", "load would refuse this network's file: ", [&] {
    const Opened trial(state.model, file, {.comparators = state.tracer->options().comparators});
  });
  explained("save", "", [&] { write_safetensors(path, file); });
}

Loaded<Network> load(std::shared_ptr<Model> model, const std::filesystem::path& path,
                     const LoadOptions& options) {
  const SuspendTracing suspended;
  const c10::InferenceMode trainable(false);
  const TensorFile file = explained("load", "", [&] { return read_safetensors(path); });
  return explained("load", "cannot use " + path.string() + ": ", [&] {
    check_format(file);
    const Opened opened(model, file, options);
    state_of(opened.net).examples =
        stand_in_examples(opened.settings.children("examples"), *model, device_of(*model));
    opened.weights.write();
    return Loaded<Network>{opened.net, Controller(opened.net.algorithms())};
  });
}

Network detail::copy_with_algorithms(const Network& net, std::shared_ptr<Model> model) {
  const SuspendTracing suspended;
  Network copy = net.copy_onto(std::move(model));
  const std::vector<InsertionCommand> commands = net.hooks().list();
  TensorFile file;
  Encoder encoder(file, {});
  encoder.write(kAlgorithms, saved_algorithms(net.algorithms(), commands, true));
  for (auto& [key, tensor] : file.tensors) {
    tensor = tensor.clone();
  }
  absl::flat_hash_map<const Hook*, std::shared_ptr<Hook>> copies;
  auto original = commands.begin();
  for (const InsertionCommand& command : copy.hooks().list()) {
    copies[(original++)->hook.get()] = command.hook;
  }
  std::vector<std::shared_ptr<Hook>> hooks;
  for (const auto& hook : encoder.hooks()) {
    const auto twin = copies.contains(hook.get()) ? copies[hook.get()] : hook->copy();
    hooks.push_back(twin ? twin : hook);
  }
  Decoder decoder(file, device_of(*copy.model()), std::move(hooks));
  state_of(copy).algorithms = restore_algorithms(decoder.read(kAlgorithms), copy);
  return copy;
}

}  // namespace netfold
