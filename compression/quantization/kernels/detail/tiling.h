#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>

namespace at {
class Tensor;
}

namespace netfold::detail {

/// A position or an extent in a dense tensor's memory, seen as [outer][channel][inner].
struct Index {
  int64_t outer = 0;
  int64_t channel = 0;
  int64_t inner = 0;
};

/// The extent of `dense`, which is not empty. Without an axis it is one channel.
Index memory_shape(const at::Tensor& dense, std::optional<int64_t> axis);

/// The elements that one call of a kernel covers.
struct Tile {
  at::ScalarType type;
  /// Of the whole tensor.
  Index shape;
  Index begin;
  Index end;
  /// Where channel 0 of this tile's row of partial results starts. Tiles that share a channel have
  /// different rows, so no two tiles write the same entry.
  int64_t partial = 0;
};

/// Cuts a dense tensor, whatever the order of its dimensions, into tiles. The cut depends on the
/// shape alone, which keeps reductions the same on any number of threads.
class Tiling {
 public:
  Tiling(const at::Tensor& dense, std::optional<int64_t> axis);

  int64_t channels() const { return shape_.channel; }

  /// The length of an array of partial results. Entry i belongs to channel i % channels().
  int64_t partials() const { return tiles_.outer * tiles_.inner * shape_.channel; }

  /// Runs `kernel` on every tile, in parallel if there are enough of them.
  void for_each(c10::function_ref<void(const Tile&)> kernel) const;

 private:
  Tile tile(int64_t number) const;

  at::ScalarType type_;
  Index shape_;
  Index step_;
  Index tiles_;
};

}  // namespace netfold::detail
