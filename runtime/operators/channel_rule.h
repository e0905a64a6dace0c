#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <string_view>

namespace netfold {

struct OperatorCall;

/// One axis of one tensor. Its positions are called channels, whatever they stand for.
struct Axis {
  int32_t id = -1;
  int64_t size = 0;
};

/// An integer argument that counts channels, so that it must follow when some are removed.
struct SizeArgument {
  std::string name;
  /// Its place in a list; -1 for an argument that is one integer.
  int64_t element = -1;
  Axis axis;
  /// It counts the channels from `begin` up to `end`, or to the last, `per` at a time.
  int64_t begin = 0;
  std::optional<int64_t> end = std::nullopt;
  int64_t per = 1;
};

/// What a channel rule is given to say how the axes of one call's tensors hang together.
///
/// The statements must allow only those removals after which the call, on the smaller tensors,
/// gives the remaining part of its former result. An axis that no statement names stays whole.
class Channels {
 public:
  Channels() = default;
  Channels(const Channels&) = delete;
  Channels& operator=(const Channels&) = delete;
  virtual ~Channels() = default;

  /// Of an argument or a result. A negative `dim` counts from the end.
  virtual Axis axis(const at::Tensor& tensor, int64_t dim) = 0;
  /// Axis 1 of a weight whose axis 0 falls into `groups` blocks: each block's channels in turn.
  virtual Axis grouped_axis(const at::Tensor& weight, int64_t groups) = 0;
  /// True if the tensor is computed from parameters and buffers alone.
  virtual bool is_weight(const at::Tensor& tensor) = 0;

  /// Each channel goes with its counterpart. It says nothing if one axis is broadcast to the other.
  virtual void same(Axis a, Axis b) = 0;
  /// Channel i of `from` goes with channel `position(i)` of `to`.
  virtual void link(Axis from, Axis to, std::function<int64_t(int64_t)> position) = 0;
  /// `to` has the elements of `from` in the same order.
  virtual void reshape(const at::Tensor& from, const at::Tensor& to) = 0;
  /// Each of the axis's equal, consecutive parts must lose as many channels as the others.
  virtual void balance(Axis axis, int64_t parts) = 0;
  /// `why` follows the call's address in the statistics: "normalises across them".
  virtual void keep_whole(Axis axis, std::string_view why) = 0;
  /// The call runs at any length of the axis, but its result depends on every channel.
  virtual void reduce(Axis axis) = 0;

  /// The channels are the outputs of a layer, which has a filter for each in `weight`.
  virtual void makes(const at::Tensor& weight, Axis axis) = 0;
  /// The call multiplies the channels by `weight` and sums over them, so that zeros in the weight
  /// take them out.
  virtual void reads(const at::Tensor& weight, Axis axis) = 0;
  /// A zero in `tensor` makes the result or its gradient infinite, as in a denominator.
  virtual void fails_at_zero(const at::Tensor& tensor) = 0;
  virtual void counts(SizeArgument argument) = 0;
};

using ChannelRule = std::function<void(const OperatorCall& call, Channels& channels)>;

/// The rule that an equation in the manner of einsum describes. Throws an Error if it is malformed.
///
///     "input:...i, weight:oi, bias:o -> ...o"
///
/// Each term is for the argument that it names, or else for the one in its position; those after
/// the arrow are for the results. Axes with the same letter go together, and a letter that no
/// result has is summed over. `_` is an axis that stays whole, `*` is any number of those, and
/// `...` is any number of axes that are broadcast. Of several equations separated by `|`, the first
/// whose terms fit the tensors holds.
ChannelRule channel_equation(std::string_view equation);

}  // namespace netfold
