#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <netfold/cli/commands.h>
#include <netfold/cli/formats.h>
#include <netfold/cli/inputs.h>
#include <netfold/cli/report/layout.h>
#include <netfold/cli/traced_file.h>
#include <netfold/compression/checkpoint/checkpoint.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/compression/compress.h>
#include <netfold/deploy/detail/external/onnx_model.h>
#include <netfold/deploy/export_onnx.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/cause.h>
#include <torch/csrc/jit/serialization/import.h>

namespace netfold::cli {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

jit::Module load_model(const fs::path& path) {
  // For its clear errors about files that are missing or cannot be read.
  const detail::InputFile readable(path, "model");
  jit::Module module;
  try {
    module = jit::load(path.string(), at::kCPU);
  } catch (const std::exception& error) {
    throw Error("model",
                absl::StrCat(path.string(),
                             " cannot be loaded as TorchScript. It must come from "
                             "torch.jit.save, not torch.save or torch.export.save, and use "
                             "only LibTorch's own operators.\n",
                             message_of(error)));
  }
  if (!module.find_method("forward")) {
    throw Error("model", path.string() + " has no forward method.");
  }
  // A frozen module has no mode; wrap says why it is of no use.
  if (module.hasattr("training")) {
    module.eval();
  }
  return module;
}

at::ScalarType weight_dtype(const jit::Module& module) {
  for (const at::Tensor& parameter : module.parameters()) {
    if (parameter.is_floating_point()) {
      return parameter.scalar_type();
    }
  }
  return at::kFloat;
}

/// Finds out before the long work whether its results can be written.
void check_destinations(const Options& options) {
  std::vector<fs::path> taken = options.data;
  taken.insert(taken.end(), {options.model, options.config, options.load});
  for (const auto& [path, name] :
       {std::pair(options.output, "--output"), std::pair(options.save, "--save"),
        std::pair(options.onnx, "--onnx"), std::pair(options.report, "report")}) {
    if (path.empty()) {
      continue;
    }
    const detail::AtomicFile writable(path, name);
    for (const fs::path& other : taken) {
      if (!other.empty() &&
          fs::weakly_canonical(fs::absolute(other)) == fs::weakly_canonical(fs::absolute(path))) {
        throw Error(name, path.string() + " is another of this command's files. Give a new name.");
      }
    }
    taken.push_back(path);
  }
  if (!options.report.empty()) {
    detail::require_graphviz();
  }
  if (!options.onnx.empty()) {
    detail::flat::require_onnx();
  }
}

/// The model that the command line names, wrapped or loaded.
struct Job {
  explicit Job(const Options& options)
      : config(options.config.empty() ? Config() : Config::load(options.config)),
        module(load_model(options.model)),
        net(open(options)) {}

  /// Also sets `inputs`.
  ScriptNetwork open(const Options& options) {
    const c10::FunctionSchema& forward = module.get_method("forward").function().getSchema();
    if (options.load.empty()) {
      inputs = gather_inputs(options, config, forward, weight_dtype(module));
      return wrap(module, inputs.example);
    }
    ScriptNetwork loaded = load(module, options.load).net;
    inputs = gather_inputs(options, config, forward, weight_dtype(module), loaded.examples());
    if (loaded.examples().empty()) {
      loaded.record(inputs.example);
    }
    return loaded;
  }

  /// Gives the controller of all the network's algorithms.
  Controller apply_config(std::ostream& notes) {
    compress(net, config, inputs.batches.empty() ? Data() : Data(inputs.batches));
    Controller controller(net.algorithms());
    if (net.hooks().list().empty() && config.algorithms().empty()) {
      notes << "The configuration has no \"compression\" section, so the model is unchanged.\n";
    } else if (!controller.algorithms().empty() && controller.stage() != Stage::kFull) {
      notes << "This tool does not train, so schedules stay at the level where they are.\n";
    }
    return controller;
  }

  Config config;
  jit::Module module;
  Inputs inputs;
  ScriptNetwork net;
};

void write_report(const Network& net, const fs::path& path, std::ostream& notes) {
  net.report(path);
  notes << "Wrote " << path.string() << ".\n";
}

}  // namespace

void run_inspect(const Options& options, std::ostream& out) {
  out << describe(Job(options).net, options.format, options.depth);
}

void run_compress(const Options& options, std::ostream& out, std::ostream& notes) {
  check_destinations(options);
  Job job(options);
  out << job.apply_config(notes).statistics() << "\n"
      << job.net.cost().table(options.depth) << std::flush;
  if (!options.save.empty()) {
    save(job.net, options.save);
    notes << "Wrote " << options.save.string() << ".\n";
  }
  if (!options.report.empty()) {
    write_report(job.net, options.report, notes);
  }
  if (!options.onnx.empty()) {
    const DynamicAxes axes{options.fixed_batch ? std::nullopt : std::optional<int64_t>(0),
                           options.sequence_axis};
    export_onnx(job.net, job.inputs.example, options.onnx, {axes});
    notes << "Wrote " << options.onnx.string() << ".\n";
  }
  if (!options.output.empty()) {
    const auto batches =
        job.inputs.batches.empty() ? std::vector{job.inputs.example} : job.inputs.batches;
    const BatchSizes sizes = write_traced(job.net, batches, options.output);
    notes << "Wrote " << options.output.string() << ", checked on "
          << std::ssize(batches) * batches[0].samples() << " sample(s). It takes their shapes "
          << (sizes == BatchSizes::kAny ? "at any batch size"
                                        : absl::StrCat("only at batch size ", batches[0].samples()))
          << ".\n";
  }
}

void run_report(const Options& options, std::ostream& notes) {
  check_destinations(options);
  Job job(options);
  if (!options.config.empty()) {
    job.apply_config(notes);
  }
  write_report(job.net, options.report, notes);
}

std::string input_problem(const std::string& text) {
  try {
    parse_input(text);
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    return message.substr(message.find("] ") + 2);
  }
}

std::string message_of(const std::exception& error) {
  return std::string(absl::StripAsciiWhitespace(detail::cause_of(error)));
}

}  // namespace netfold::cli
