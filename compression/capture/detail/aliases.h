#pragma once

#include <absl/container/flat_hash_map.h>
#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/runtime/detail/tensor_table.h>

namespace netfold::detail::flat {

/// Knows which value of a program each tensor of a running model holds. The model writes in place
/// and through views, and the program cannot: so a write gives the tensor that owns the memory a
/// new value, and its other views are taken again when they are next read. No tensor is kept alive.
class Aliases {
 public:
  explicit Aliases(FlatProgram& program) : program_(program) {}

  /// Who else can see a tensor's memory.
  enum class Memory : uint8_t {
    /// Only tensors of this run.
    kOwn,
    /// It outlives the run, or is shared in a way that is not followed. It cannot be written.
    kForeign,
    /// Allocated and zeroed, and perhaps filled since through a pointer.
    kBlank,
  };

  /// The value that `tensor` holds now. One that is not known becomes a constant; nothing is
  /// returned for an unknown view of known memory.
  std::optional<ValueId> read(const at::Tensor& tensor);
  /// `tensor` holds `value`, in memory that no earlier tensor shares.
  void add(const at::Tensor& tensor, ValueId value, Memory memory = Memory::kOwn);
  /// `view` shares the memory of `base`, which was read. It came from `step`, whose first argument
  /// is the base; without a step it shows the base as it is.
  void add_view(const at::Tensor& view, const at::Tensor& base, const Step* step);
  /// `tensor`, which was read, now holds `value`. Returns false if its memory is foreign.
  bool write(const at::Tensor& tensor, ValueId value, const std::string& address);

 private:
  struct Block;
  struct Alias {
    ValueId value;
    std::shared_ptr<Block> block;
    /// The block's version that `value` belongs to.
    int64_t version = 0;
    /// Both are unset for the owner of the block.
    std::shared_ptr<Alias> base = nullptr;
    std::optional<Step> view = std::nullopt;
  };
  struct Block {
    Memory memory;
    int64_t version = 0;
  };
  struct Known {
    WeakTensor tensor;
    std::shared_ptr<Alias> alias;
  };
  /// How tensors have shown one storage, for recognising aliases made without the dispatcher.
  struct Storage {
    WeakStorage storage;
    std::vector<std::pair<std::vector<int64_t>, std::shared_ptr<Alias>>> layouts = {};
  };

  void remember(const at::Tensor& tensor, const std::shared_ptr<Alias>& alias);
  ValueId refresh(Alias& alias);
  void assign(Alias& alias, ValueId value, const std::string& address);
  ValueId merge_into_base(const Alias& alias, ValueId value, const std::string& address);

  FlatProgram& program_;
  absl::flat_hash_map<const c10::TensorImpl*, Known> tensors_;
  absl::flat_hash_map<const c10::StorageImpl*, Storage> storages_;
};

}  // namespace netfold::detail::flat
