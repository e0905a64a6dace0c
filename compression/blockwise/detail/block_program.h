#pragma once

#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/graph/blocks.h>

namespace netfold::detail::flat {

/// A flat program, divided among the blocks of its network.
///
/// A block takes over the model's inputs and what earlier blocks computed from them. Whatever else
/// it needs it computes itself: weights, positions, and in a loop the later blocks' earlier passes.
class BlockProgram {
 public:
  struct Part {
    std::vector<ValueId> inputs;
    /// What it computes for later blocks.
    std::vector<ValueId> passed;
    /// The floating-point ones among those that an open hook affects. If there is none, the same of
    /// all that leaves the block.
    std::vector<ValueId> outputs;
    /// Its steps that stand for open hooks, in running order.
    std::vector<const Step*> hooks;
  };
  using OpenHook = c10::function_ref<at::Tensor(int64_t index, const at::Tensor& tensor)>;

  BlockProgram(FlatProgram program, std::span<const Block> blocks);
  BlockProgram(const BlockProgram&) = delete;
  BlockProgram& operator=(const BlockProgram&) = delete;
  ~BlockProgram() = default;

  const FlatProgram& program() const { return program_; }
  const Part& part(size_t block) const { return parts_[block]; }
  /// Whether `block` or a later one has the value among its inputs.
  bool is_needed_from(size_t block, ValueId value) const {
    return std::cmp_greater(readers_end_[value], block);
  }

  /// Runs only the steps that `wanted` needs. `input` gives one of the block's inputs.
  std::vector<at::Tensor> run(size_t block, std::span<const ValueId> wanted,
                              c10::function_ref<at::Tensor(ValueId)> input, OpenHook hook) const;

 private:
  static constexpr int kNoBlock = -1;

  struct Origin {
    /// Unset for a constant or an input.
    std::optional<size_t> step;
    int block = kNoBlock;
    bool varies = false;
    bool is_hooked = false;
    bool leaves_block = false;
  };
  struct Slice {
    /// In running order.
    std::vector<size_t> steps;
    std::vector<ValueId> inputs;
  };

  Slice slice(size_t block, std::span<const ValueId> wanted) const;
  void plan(size_t block, const std::vector<ValueId>& own);

  FlatProgram program_;
  ValueMap<Origin> origins_;
  /// One more than the last block that has the value among its inputs.
  ValueMap<size_t> readers_end_;
  std::vector<Part> parts_;
};

}  // namespace netfold::detail::flat
