#include <ATen/ops/allclose.h>
#include <ATen/ops/cat.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/cli/commands.h>
#include <netfold/cli/traced_file.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/compression/progress.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/models/map_tensors.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

namespace netfold::cli {
namespace {

namespace jit = torch::jit;

/// Turns a network into the bytes of a TorchScript file.
class Exporter {
 public:
  Exporter(const ScriptNetwork& net, const Example& example) : net_(net), example_(example) {
    const c10::FunctionSchema& forward = net.module().get_method("forward").function().getSchema();
    for (const c10::Argument& argument : forward.arguments()) {
      if (example.kwargs.contains(argument.name())) {
        names_.push_back(argument.name());
      }
    }
    graph_ = trace();
  }

  /// Copies, because a model may write into its inputs.
  jit::Stack arguments(const Example& batch) const {
    jit::Stack stack;
    for (const std::string& name : names_) {
      stack.emplace_back(batch.kwargs.at(name).toTensor().clone());
    }
    return stack;
  }

  c10::IValue run_network(const jit::Stack& arguments) const {
    ScriptNetwork::Kwargs kwargs;
    for (size_t index = 0; index < names_.size(); ++index) {
      kwargs[names_[index]] = arguments[index];
    }
    return net_.forward({}, kwargs);
  }

  std::string serialize(BatchSizes sizes) const {
    jit::Module module(c10::QualifiedName("__torch__.Compressed"));
    module.register_attribute("training", c10::BoolType::get(), false);
    const std::shared_ptr<jit::Graph> graph = graph_->copy();
    graph->insertInput(0, "self")->setType(module.type());
    module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(
        c10::QualifiedName("__torch__.Compressed.traced"), graph));
    module.define(guarded_forward(sizes));
    std::ostringstream bytes;
    module.save(bytes);
    return std::move(bytes).str();
  }

 private:
  std::shared_ptr<jit::Graph> trace() const {
    // The tracer takes only tensors without gradients as constants.
    for (const at::Tensor& parameter : net_->parameters()) {
      parameter.requires_grad_(false);
    }
    const auto run = [&](const jit::Stack& given) { return jit::Stack{run_network(given)}; };
    const auto no_name = [](const at::Tensor& /*tensor*/) { return std::string(); };
    std::shared_ptr<jit::Graph> graph =
        jit::tracer::trace(arguments(example_), run, no_name, /*strict=*/false).first->graph;
    // Masks and rounds each weight once, here.
    jit::ConstantPropagation(graph);
    jit::EliminateDeadCode(graph);
    return graph;
  }

  std::string guarded_forward(BatchSizes sizes) const {
    const std::string names = absl::StrJoin(names_, ", ");
    std::string source = absl::StrCat("def forward(self, ", names, "):\n");
    for (const std::string& name : names_) {
      const c10::IntArrayRef shape = example_.kwargs.at(name).toTensor().sizes();
      std::vector<std::string> tests{absl::StrCat(name, ".dim() == ", shape.size())};
      std::vector<std::string> shown;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const bool free = axis == 0 && sizes == BatchSizes::kAny;
        shown.push_back(free ? "N" : absl::StrCat(shape[axis]));
        if (!free) {
          tests.push_back(absl::StrCat(name, ".size(", axis, ") == ", shape[axis]));
        }
      }
      absl::StrAppend(&source, "    assert ", absl::StrJoin(tests, " and "), ", \"netfold traced ",
                      name, " for the shape [", absl::StrJoin(shown, ", "), "]\"\n");
    }
    return absl::StrCat(source, "    return self.traced(", names, ")\n");
  }

  const ScriptNetwork& net_;
  const Example& example_;
  /// In forward's order.
  std::vector<std::string> names_;
  std::shared_ptr<jit::Graph> graph_;
};

jit::Module load_bytes(const std::string& bytes) {
  std::istringstream stream(bytes);
  return jit::load(stream);
}

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  std::vector<at::Tensor> tensors;
  detail::map_tensors(value,
                      [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

/// The same operators run in both, so the tolerance is only for the order of sums.
bool agree(const at::Tensor& expected, const at::Tensor& actual) {
  constexpr double kTolerance = 1e-5;
  if (expected.sizes() != actual.sizes() || expected.dtype() != actual.dtype()) {
    return false;
  }
  if (!expected.is_floating_point() || expected.numel() == 0) {
    return expected.equal(actual);
  }
  const auto largest = expected.nan_to_num(0, 0, 0).abs().max().item<double>();
  return at::allclose(actual, expected, 0, kTolerance * largest, /*equal_nan=*/true);
}

bool reproduces(const Exporter& exporter, jit::Module& file, const Example& batch) {
  return std::ranges::equal(tensors_in(exporter.run_network(exporter.arguments(batch))),
                            tensors_in(file.forward(exporter.arguments(batch))), agree);
}

/// `size` samples, taken in turn from the start of the data.
Example rebatch(std::span<const Example> batches, int64_t size) {
  Example batch;
  for (const auto& [name, value] : batches[0].kwargs) {
    std::vector<at::Tensor> pieces;
    for (int64_t taken = 0; taken < size; taken += pieces.back().size(0)) {
      pieces.push_back(batches[pieces.size() % batches.size()].kwargs.at(name).toTensor());
    }
    batch.kwargs[name] = at::cat(pieces).narrow(0, 0, size);
  }
  return batch;
}

bool takes_any_batch_size(const Exporter& exporter, jit::Module& file,
                          std::span<const Example> batches) {
  const int64_t size = batches[0].samples();
  try {
    return reproduces(exporter, file, rebatch(batches, size + 1)) &&
           reproduces(exporter, file, rebatch(batches, size == 1 ? 3 : 1));
  } catch (const std::exception&) {
    return false;
  }
}

std::pair<std::string, BatchSizes> checked_bytes(const ScriptNetwork& net,
                                                 std::span<const Example> batches) {
  const Exporter exporter(net, batches[0]);
  BatchSizes sizes = BatchSizes::kAny;
  std::string bytes = exporter.serialize(sizes);
  jit::Module file = load_bytes(bytes);
  if (!takes_any_batch_size(exporter, file, batches)) {
    sizes = BatchSizes::kTracedOnly;
    bytes = exporter.serialize(sizes);
    file = load_bytes(bytes);
  }
  Progress progress("Checking the trace", std::ssize(batches));
  for (int64_t index = 0; index < std::ssize(batches); ++index) {
    if (!reproduces(exporter, file, batches[index])) {
      throw std::runtime_error(absl::StrCat(
          "the outputs differ on the batch that starts at sample ", index * batches[0].samples(),
          " (counting from 0). A trace keeps one path, so the model must not branch or loop on its "
          "input's values, keep state, or draw random numbers."));
    }
    progress.set(index + 1);
  }
  return {std::move(bytes), sizes};
}

}  // namespace

BatchSizes write_traced(const ScriptNetwork& net, std::span<const Example> batches,
                        const std::filesystem::path& path) {
  const at::NoGradGuard no_grad;
  const jit::GraphOptimizerEnabledGuard as_written(false);
  std::string bytes;
  BatchSizes sizes{};
  try {
    std::tie(bytes, sizes) = checked_bytes(net, batches);
  } catch (const std::exception& error) {
    throw Error("--output", absl::StrCat("tracing cannot reproduce the network, so ", path.string(),
                                         " was not written: ", message_of(error)));
  }
  detail::AtomicFile file(path, "--output");
  file.write(bytes.data(), bytes.size());
  file.commit();
  return sizes;
}

}  // namespace netfold::cli
