#include <netfold/cli/commands.h>
#include <torch/version.h>

#include <CLI/CLI.hpp>
#include <iostream>

namespace netfold::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

constexpr const char* kFooter =
    "A TorchScript file is code: load only files that you trust.\n\n"
    "Exit codes: 0 success; 1 a file, the model or the configuration could not be used; 2 a "
    "mistake on the command line.";

CLI::App* add_command(CLI::App& app, Options& options, const char* name, const char* summary,
                      const std::string& example) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer("Example: netfold " + example + "\n\n" + kFooter);
  command->add_option("model", options.model, "A file written by torch.jit.save")
      ->type_name("FILE")
      ->required();
  command
      ->add_option("-i,--input", options.inputs,
                   "An argument of forward, such as 1x3x224x224 or 1x16:long; once for each")
      ->type_name("SHAPE[:DTYPE]")
      ->allow_extra_args(false)
      ->check(input_problem);
  command->add_option("--load", options.load, "Start from a checkpoint of this model")
      ->type_name("FILE");
  return command;
}

/// Refuses a command line that has neither this option nor a checkpoint.
void require_unless_loaded(const CLI::App& command, const std::string& name) {
  if (command.count(name) + command.count("--load") == 0) {
    throw CLI::RequiredError(name + " or --load");
  }
}

void add_compression(CLI::App& command, Options& options) {
  command.add_option("-c,--config", options.config, "The compression configuration, in JSON")
      ->type_name("FILE");
  CLI::Option* data =
      command
          .add_option("-d,--data", options.data,
                      "Samples along the first dimension: a .npy file for each argument, or a "
                      ".safetensors file whose keys name the arguments")
          ->type_name("FILE")
          ->allow_extra_args(false);
  command
      .add_option("-b,--batch-size", options.batch_size,
                  "Samples in one forward (default: the first input's leading size, or 1)")
      ->check(CLI::Range(1, 1 << 30).description(""))
      ->needs(data);
}

void add_depth(CLI::App& command, Options& options) {
  command.add_option("--depth", options.depth, "Levels of modules in the cost table")
      ->check(CLI::Range(0, 1 << 30).description(""))
      ->capture_default_str();
}

void add_inspect(CLI::App& app, Options& options) {
  CLI::App* command = add_command(app, options, "inspect", "Print a model's cost or its graph",
                                  "inspect model.pt --input 1x3x224x224");

  add_depth(*command, options);
  std::vector<CLI::Option*> flags;
  const auto add_format = [&](const char* name, Format format, const char* help) {
    CLI::Option* flag =
        command->add_flag_callback(name, [&options, format] { options.format = format; }, help);
    for (CLI::Option* other : flags) {
      flag->excludes(other);
    }
    flags.push_back(flag);
  };
  add_format("--json", Format::kJson, "Print every module's cost, and the graph, as JSON");
  add_format("--csv", Format::kCsv, "Print every module's cost as CSV");
  add_format("--dot", Format::kDot, "Print the graph for Graphviz");
  add_format("--points", Format::kPoints, "List the points where hooks can go");
  command->callback([command, &options] {
    require_unless_loaded(*command, "--input");
    run_inspect(options, std::cout);
  });
}

void add_compress(CLI::App& app, Options& options) {
  CLI::App* command =
      add_command(app, options, "compress", "Apply a configuration, and print what it did",
                  "compress model.pt --config int8.json --data samples.npy --onnx int8.onnx");
  add_compression(*command, options);
  command
      ->add_option("--save", options.save, "Write a checkpoint, which --load, C++ and Python read")
      ->type_name("FILE");
  command
      ->add_option("-o,--output", options.output,
                   "Write a TorchScript file with the compression traced into it")
      ->type_name("FILE");
  CLI::Option* onnx =
      command->add_option("--onnx", options.onnx, "Write an ONNX file")->type_name("FILE");
  command->add_flag("--fixed-batch", options.fixed_batch, "Fix the ONNX file's batch size")
      ->needs(onnx);
  command
      ->add_option("--sequence-axis", options.sequence_axis,
                   "A second axis of the inputs that may have any size in the ONNX file")
      ->type_name("AXIS")
      ->needs(onnx);
  command->add_option("--report", options.report, "Write an HTML report")->type_name("FILE");
  add_depth(*command, options);
  command->callback([command, &options] {
    require_unless_loaded(*command, "--config");
    run_compress(options, std::cout, std::cerr);
  });
}

void add_report(CLI::App& app, Options& options) {
  CLI::App* command =
      add_command(app, options, "report", "Write an HTML report, after compressing if configured",
                  "report model.pt --input 1x3x224x224 --output report.html");
  add_compression(*command, options);
  command->add_option("-o,--output", options.report, "Where it goes (default: report.html)")
      ->type_name("FILE");
  command->callback([&options] {
    options.report = options.report.empty() ? "report.html" : options.report;
    run_report(options, std::cerr);
  });
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Inspects and compresses TorchScript models.", "netfold");
  app.footer(kFooter);
  app.set_version_flag("--version", "netfold " NETFOLD_VERSION " (LibTorch " TORCH_VERSION ")");
  app.require_subcommand(0, 1);
  add_inspect(app, options);
  add_compress(app, options);
  add_report(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  } catch (const std::exception& error) {
    std::cerr << "netfold: " << message_of(error) << "\n";
    return kFailure;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  if (!std::cout.flush()) {
    std::cerr << "netfold: cannot write to standard output.\n";
    return kFailure;
  }
  return 0;
}

}  // namespace
}  // namespace netfold::cli

int main(int argc, char** argv) { return netfold::cli::run(argc, argv); }
