#include <netfold/compression/blockwise/detail/block_program.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/capture/detail/recording.h>

namespace netfold::detail::flat {

BlockProgram::BlockProgram(FlatProgram program, std::span<const Block> blocks)
    : program_(std::move(program)),
      origins_(program_),
      readers_end_(program_),
      parts_(blocks.size()) {
  absl::flat_hash_map<std::string, int> block_of;
  for (int block = 0; std::cmp_less(block, blocks.size()); ++block) {
    for (const std::string& address : blocks[block].nodes) {
      block_of[address] = block;
    }
  }
  for (const Terminal& input : program_.inputs) {
    origins_[input.value].varies = true;
  }
  std::vector<std::vector<ValueId>> own(blocks.size());
  for (size_t index = 0; index < program_.steps.size(); ++index) {
    const Step& step = program_.steps[index];
    const auto found = block_of.find(step.address);
    Origin origin{index, found == block_of.end() ? kNoBlock : found->second, step.is_random(),
                  step.is(kOpenHook)};
    for (const ValueId input : step.inputs()) {
      Origin& before = origins_[input];
      origin.varies |= before.varies;
      origin.is_hooked |= before.is_hooked;
      before.leaves_block |= before.block != origin.block;
    }
    for (const ValueId result : step.results) {
      origins_[result] = origin;
      if (origin.block != kNoBlock) {
        own[origin.block].push_back(result);
      }
    }
  }
  for (const Terminal& output : program_.outputs) {
    origins_[output.value].leaves_block = true;
  }
  for (size_t block = blocks.size(); block-- > 0;) {
    plan(block, own[block]);
  }
}

void BlockProgram::plan(size_t block, const std::vector<ValueId>& own) {
  Part& part = parts_[block];
  const Slice whole = slice(block, own);
  part.inputs = whole.inputs;
  for (const ValueId input : part.inputs) {
    readers_end_[input] = std::max(readers_end_[input], block + 1);
  }
  for (const size_t index : whole.steps) {
    if (program_.steps[index].is(kOpenHook)) {
      part.hooks.push_back(&program_.steps[index]);
    }
  }
  const auto counts = [&](ValueId id) {
    return origins_[id].is_hooked && origins_[id].leaves_block &&
           at::isFloatingType(program_[id].dtype);
  };
  std::ranges::copy_if(own, std::back_inserter(part.passed),
                       [&](ValueId id) { return is_needed_from(block + 1, id); });
  std::ranges::copy_if(part.passed, std::back_inserter(part.outputs), counts);
  if (part.outputs.empty()) {
    std::ranges::copy_if(own, std::back_inserter(part.outputs), counts);
  }
}

BlockProgram::Slice BlockProgram::slice(size_t block, std::span<const ValueId> wanted) const {
  Slice slice;
  absl::flat_hash_set<ValueId> seen;
  absl::flat_hash_set<size_t> steps;
  std::vector<ValueId> pending(wanted.begin(), wanted.end());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Origin& origin = origins_[value];
    if (!seen.insert(value).second) {
      continue;
    }
    const bool is_earlier = origin.block != kNoBlock && std::cmp_less(origin.block, block);
    if (origin.varies && (!origin.step || is_earlier)) {
      slice.inputs.push_back(value);
    } else if (origin.step && steps.insert(*origin.step).second) {
      std::ranges::copy(program_.steps[*origin.step].inputs(), std::back_inserter(pending));
    }
  }
  slice.steps.assign(steps.begin(), steps.end());
  std::ranges::sort(slice.steps);
  std::ranges::sort(slice.inputs);
  return slice;
}

std::vector<at::Tensor> BlockProgram::run(size_t block, std::span<const ValueId> wanted,
                                          c10::function_ref<at::Tensor(ValueId)> input,
                                          OpenHook hook) const {
  const Slice needed = slice(block, wanted);
  absl::flat_hash_map<ValueId, int> reads_left;
  absl::flat_hash_map<ValueId, at::Tensor> tensors;
  const auto will_read = [&](ValueId id) { ++reads_left[id]; };
  std::ranges::for_each(wanted, will_read);
  for (const size_t index : needed.steps) {
    std::ranges::for_each(program_.steps[index].inputs(), will_read);
  }
  for (const ValueId id : needed.inputs) {
    tensors[id] = input(id);
  }
  const auto tensor_of = [&](ValueId id) -> const at::Tensor& {
    return program_[id].constant.defined() ? program_[id].constant : tensors.at(id);
  };
  for (const size_t index : needed.steps) {
    const Step& step = program_.steps[index];
    const std::vector<at::Tensor> results =
        step.is(kOpenHook) ? std::vector{hook(step.args[1].integer(), tensor_of(step.input()))}
                           : run_step(program_, step, {}, tensor_of);
    for (size_t i = 0; i < results.size(); ++i) {
      tensors[step.results[i]] = results[i];
    }
    for (const ValueId id : step.inputs()) {
      if (--reads_left[id] == 0) {
        tensors.erase(id);
      }
    }
  }
  std::vector<at::Tensor> results;
  std::ranges::transform(wanted, std::back_inserter(results), tensor_of);
  return results;
}

}  // namespace netfold::detail::flat
