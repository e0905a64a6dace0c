#include <netfold/compression/blockwise/detail/block_program.h>
#include <netfold/compression/blockwise/detail/block_runner.h>
#include <netfold/compression/blockwise/detail/example_programs.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/detail/read_samples.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

using flat::ValueId;

int32_t key_of(ValueId value) { return static_cast<int32_t>(value); }

/// An attention mask of zeros and minus infinity is valid data.
bool is_valid_input(const at::Tensor& tensor) {
  return !tensor.is_floating_point() || tensor.isfinite().all().item<bool>() ||
         tensor.isneginf().logical_or(tensor.eq(0)).all().item<bool>();
}

}  // namespace

struct BlockRunner::State {
  struct Batch {
    size_t program = 0;
    int64_t samples = 0;
  };

  const flat::BlockProgram& program_of(size_t batch) const {
    return programs[batches[batch].program];
  }

  Tensors run(size_t block, size_t batch, std::span<const ValueId> wanted,
              c10::function_ref<at::Tensor(ValueId)> input, StandIn stand_in) const {
    const bool gradients = at::GradMode::is_enabled();
    const flat::PlainExecution plain;
    const at::AutoGradMode as_asked(gradients);
    return program_of(batch).run(block, wanted, input, [&](int64_t index, const at::Tensor& x) {
      return stand_in(*open[index], x);
    });
  }

  Tensors run(const Stream& stream, size_t batch, std::span<const ValueId> wanted,
              StandIn stand_in) const {
    const at::NoGradGuard no_grad;
    const auto input = [&](ValueId id) { return stream.batches[batch].at(key_of(id)).get(); };
    return run(stream.block, batch, wanted, input, stand_in);
  }

  std::vector<std::shared_ptr<Hook>> open;
  TensorCache cache;
  std::vector<Block> blocks;
  std::deque<flat::BlockProgram> programs;
  std::vector<Batch> batches;
  std::vector<std::vector<Hook*>> hooks;
  Stream start;
};

BlockRunner::BlockRunner(const Network& net, std::span<const std::shared_ptr<Hook>> open,
                         const Data& data, int64_t samples, const CacheOptions& cache)
    : state_(new State{{open.begin(), open.end()}, TensorCache(cache)}) {
  State& state = *state_;
  flat::ExamplePrograms captured(net, state.open);
  read_samples(data, samples, "Capturing", [&](const Example& example, int64_t first) {
    const auto [program, inputs] = captured.match(example);
    const flat::PlainExecution plain;
    auto& tensors = state.start.batches.emplace_back();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const flat::Terminal& input = captured.programs()[program].inputs[i];
      if (!is_valid_input(inputs[i])) {
        throw Error("compress", absl::StrCat("the batch that starts at calibration sample ", first,
                                             " has NaN or infinity in \"", input.name, "\"."));
      }
      // A loader may fill the same memory again.
      tensors[key_of(input.value)] = state.cache.put(inputs[i].clone());
    }
    state.batches.push_back({program, example.samples()});
  });
  state.blocks = captured.net().blocks();
  state.hooks.resize(state.blocks.size());
  for (flat::FlatProgram& program : captured.programs()) {
    state.programs.emplace_back(std::move(program), state.blocks);
  }
  for (size_t block = 0; block < state.blocks.size(); ++block) {
    absl::flat_hash_set<Hook*> listed;
    for (const flat::BlockProgram& program : state.programs) {
      for (const flat::Step* step : program.part(block).hooks) {
        if (Hook* hook = state.open[step->args[1].integer()].get(); listed.insert(hook).second) {
          state.hooks[block].push_back(hook);
        }
      }
    }
  }
}

BlockRunner::~BlockRunner() = default;

const std::vector<Block>& BlockRunner::blocks() const { return state_->blocks; }
size_t BlockRunner::batches() const { return state_->batches.size(); }
int64_t BlockRunner::samples_in(size_t batch) const { return state_->batches[batch].samples; }
const std::vector<Hook*>& BlockRunner::hooks_in(size_t block) const { return state_->hooks[block]; }
BlockRunner::Stream BlockRunner::start() const { return state_->start; }
TensorCache& BlockRunner::cache() const { return state_->cache; }

void BlockRunner::observe(const Stream& stream, size_t batch, std::span<Hook* const> hooks,
                          StandIn stand_in) const {
  std::vector<ValueId> wanted;
  for (const flat::Step* step : state_->program_of(batch).part(stream.block).hooks) {
    if (std::ranges::contains(hooks, state_->open[step->args[1].integer()].get())) {
      wanted.push_back(step->result());
    }
  }
  state_->run(stream, batch, wanted, stand_in);
}

BlockRunner::Stream BlockRunner::advance(Stream stream, StandIn stand_in) const {
  for (size_t batch = 0; batch < batches(); ++batch) {
    const flat::BlockProgram& program = state_->program_of(batch);
    const std::vector<ValueId>& passed = program.part(stream.block).passed;
    const Tensors results = state_->run(stream, batch, passed, stand_in);
    std::erase_if(stream.batches[batch], [&](const auto& entry) {
      return !program.is_needed_from(stream.block + 1, static_cast<ValueId>(entry.first));
    });
    for (size_t i = 0; i < passed.size(); ++i) {
      stream.batches[batch][key_of(passed[i])] = state_->cache.put(results[i]);
    }
  }
  ++stream.block;
  return stream;
}

BlockRunner::Tensors BlockRunner::inputs(const Stream& stream, size_t batch) const {
  Tensors tensors;
  for (const ValueId input : state_->program_of(batch).part(stream.block).inputs) {
    tensors.push_back(stream.batches[batch].at(key_of(input)).get());
  }
  return tensors;
}

BlockRunner::Tensors BlockRunner::run(size_t block, size_t batch, const Tensors& inputs,
                                      StandIn stand_in) const {
  const flat::BlockProgram::Part& part = state_->program_of(batch).part(block);
  const auto input = [&](ValueId id) {
    return inputs.at(std::ranges::find(part.inputs, id) - part.inputs.begin());
  };
  return state_->run(block, batch, part.outputs, input, stand_in);
}

}  // namespace netfold::detail
