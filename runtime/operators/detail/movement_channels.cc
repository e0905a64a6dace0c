#include <c10/core/WrapDimMinimal.h>
#include <netfold/runtime/operators/detail/channel_parts.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <numeric>

namespace netfold::detail {
namespace {

/// The list `argument` gives the result's sizes from the axis `first` on.
void sizes_of_result(const OperatorCall& call, const std::string& argument, int64_t first,
                     Channels& channels) {
  const std::vector<int64_t> sizes = integers(call.argument(argument));
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] >= 0) {
      channels.counts({argument, i, channels.axis(first_result(call), first + i)});
    }
  }
}

/// The result's shape is given by a list of sizes or by another tensor.
void shaped_by_argument(const OperatorCall& call, Channels& channels) {
  sizes_of_result(call, "size", 0, channels);
  sizes_of_result(call, "shape", 0, channels);
  for (const at::Tensor& other : tensors_in(call.argument("other"))) {
    broadcast(other, first_result(call), channels);
  }
}

void reshape(const OperatorCall& call, Channels& channels) {
  if (call.arguments[0].isTensor() && first_input(call).numel() == first_result(call).numel()) {
    channels.reshape(first_input(call), first_result(call));
    shaped_by_argument(call, channels);
  }
}

void unflatten(const OperatorCall& call, Channels& channels) {
  channels.reshape(first_input(call), first_result(call));
  sizes_of_result(call, "sizes", named_dims(call, "dim")[0], channels);
}

void expand(const OperatorCall& call, Channels& channels) {
  broadcast(first_input(call), first_result(call), channels);
  shaped_by_argument(call, channels);
}

void ignore_arguments(const OperatorCall& call, Channels& channels) {
  for (const at::Tensor& tensor : tensors_in(call.arguments)) {
    broadcast(tensor, tensor, channels);
  }
}

void copy(const OperatorCall& call, Channels& channels) {
  broadcast(first_input(call), first_result(call), channels);
  ignore_arguments(call, channels);
}

/// `reorder` turns the input's axes, in order, into the result's.
ChannelRule permutation(std::function<void(const OperatorCall&, std::vector<int64_t>&)> reorder) {
  return [reorder = std::move(reorder)](const OperatorCall& call, Channels& channels) {
    std::vector<int64_t> order(first_input(call).dim());
    std::iota(order.begin(), order.end(), 0);
    if (order.size() > 1) {
      reorder(call, order);
    }
    for (int64_t dim = 0; dim < std::ssize(order); ++dim) {
      channels.same(channels.axis(first_input(call), order[dim]),
                    channels.axis(first_result(call), dim));
    }
  };
}

void swap_two(const OperatorCall& call, std::vector<int64_t>& order) {
  const auto dim = [&](size_t argument) {
    return c10::maybe_wrap_dim(call.arguments[argument].toInt(), std::ssize(order));
  };
  std::swap(order[dim(1)], order[dim(2)]);
}

void move_dims(const OperatorCall& call, std::vector<int64_t>& order) {
  const std::vector<int64_t> sources = named_dims(call, "source");
  const std::vector<int64_t> places = named_dims(call, "destination");
  std::erase_if(order, [&](int64_t dim) { return std::ranges::contains(sources, dim); });
  for (int64_t place = 0; place < first_input(call).dim(); ++place) {
    if (const auto found = std::ranges::find(places, place); found != places.end()) {
      order.insert(order.begin() + place, sources[found - places.begin()]);
    }
  }
}

/// `part` is the stretch of `whole` that begins at `offset` along `dim`.
void part_of(const at::Tensor& part, const at::Tensor& whole, int64_t dim, int64_t offset,
             Channels& channels) {
  if (part.size(dim) == whole.size(dim)) {
    broadcast(part, whole, channels);
    return;
  }
  same_except(whole, part, dim, channels);
  channels.link(channels.axis(part, dim), channels.axis(whole, dim),
                [offset](int64_t i) { return i + offset; });
}

void slice(const OperatorCall& call, Channels& channels) {
  const at::Tensor& input = first_input(call);
  const int64_t dim = named_dims(call, "dim")[0];
  if (integer(call.argument("step")).value_or(1) != 1 || call.argument("start").isTensor()) {
    same_except(input, first_result(call), dim, channels);
    return;
  }
  const Axis axis = channels.axis(input, dim);
  const int64_t start = integer(call.argument("start")).value_or(0);
  const int64_t begin = std::clamp<int64_t>(start < 0 ? start + axis.size : start, 0, axis.size);
  const int64_t end = begin + first_result(call).size(dim);
  part_of(first_result(call), input, dim, begin, channels);
  if (begin > 0) {
    channels.counts({.name = "start", .axis = axis, .end = begin});
  }
  if (end < axis.size) {
    channels.counts({.name = "end", .axis = axis, .end = end});
  }
  channels.counts({.name = "length", .axis = axis, .begin = begin, .end = end});
}

void split(const OperatorCall& call, Channels& channels) {
  const int64_t dim = named_dims(call, "dim")[0];
  const Axis axis = channels.axis(first_input(call), dim);
  const std::vector<at::Tensor> parts = tensors_in(call.results);
  const std::string& name = call.schema.arguments()[1].name();
  const bool listed = call.arguments[1].isList();
  int64_t offset = 0;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    const int64_t end = offset + parts[i].size(dim);
    part_of(parts[i], first_input(call), dim, offset, channels);
    if (listed) {
      channels.counts({name, i, axis, name == "indices" ? 0 : offset, end});
    } else if (parts[i].size(dim) != parts[0].size(dim) || call.arguments[1].isTensor()) {
      channels.keep_whole(axis, "cuts them into unequal parts");
    }
    offset = end;
  }
  if (!listed && !parts.empty()) {
    channels.balance(axis, std::ssize(parts));
    if (name == "split_size") {
      channels.counts({.name = name, .axis = axis, .end = parts[0].size(dim)});
    }
  }
}

void concatenate(const OperatorCall& call, Channels& channels) {
  const at::Tensor& result = first_result(call);
  const int64_t dim = c10::maybe_wrap_dim(call.argument("dim").toInt(), result.dim());
  int64_t offset = 0;
  for (const at::Tensor& part : tensors_in(call.arguments[0])) {
    // An empty vector may be joined with anything.
    if (part.dim() == result.dim()) {
      part_of(part, result, dim, offset, channels);
      offset += part.size(dim);
    }
  }
}

void stack(const OperatorCall& call, Channels& channels) {
  const int64_t dim = c10::maybe_wrap_dim(call.argument("dim").toInt(), first_result(call).dim());
  for (const at::Tensor& part : tensors_in(call.arguments[0])) {
    same_except(first_result(call), part, dim, channels);
  }
}

/// Works along the axes that `argument` names, and on each position of the others alone.
ChannelRule along(const char* argument) {
  return [argument](const OperatorCall& call, Channels& channels) {
    const std::vector<int64_t> dims = named_dims(call, argument);
    for (const at::Tensor& result : tensors_in(call.results)) {
      for (const at::Tensor& tensor : tensors_in(call.arguments)) {
        if (tensor.dim() == first_input(call).dim()) {
          same_except(tensor, result, dims, channels);
        }
      }
    }
    for (const int64_t dim : dims) {
      channels.keep_whole(channels.axis(first_input(call), dim), "works across them");
    }
  };
}

void index(const OperatorCall& call, Channels& channels) {
  const at::Tensor& input = first_input(call);
  const at::Tensor& result = first_result(call);
  std::vector<int64_t> indexed;
  int64_t next = 0;
  for (const c10::IValue& item : call.argument("indices").toListRef()) {
    const std::vector<at::Tensor> given = tensors_in(item);
    const bool is_mask = !given.empty() && given[0].element_size() == 1;
    for (int64_t count = is_mask ? given[0].dim() : 1; count > 0; --count, ++next) {
      if (!given.empty()) {
        indexed.push_back(next);
      }
    }
  }
  if (indexed.empty()) {
    return;
  }
  // Indices that are not neighbours move their axes to the front.
  const bool neighbours = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  for (int64_t dim = 0; neighbours && dim < indexed.front(); ++dim) {
    channels.same(channels.axis(input, dim), channels.axis(result, dim));
  }
  for (int64_t dim = indexed.back() + 1 - input.dim(); dim < 0; ++dim) {
    channels.same(channels.axis(input, dim), channels.axis(result, dim));
  }
}

void pad(const OperatorCall& call, Channels& channels) {
  const std::vector<int64_t> amounts = integers(call.arguments[1]);
  std::vector<int64_t> padded;
  for (int64_t i = 0; i < std::ssize(amounts); ++i) {
    if (amounts[i] != 0) {
      padded.push_back(first_input(call).dim() - 1 - i / 2);
    }
  }
  same_except(first_input(call), first_result(call), padded, channels);
}

void repeat(const OperatorCall& call, Channels& channels) {
  const at::Tensor& input = first_input(call);
  const int64_t rank = first_result(call).dim();
  for (int64_t dim = -rank; dim < 0; ++dim) {
    const Axis out = channels.axis(first_result(call), dim);
    if (dim < -input.dim() || input.size(dim) == 1) {
      channels.counts({"repeats", dim + rank, out});
    } else if (input.size(dim) == out.size) {
      channels.same(channels.axis(input, dim), out);
    } else {
      channels.link(out, channels.axis(input, dim),
                    [size = input.size(dim)](int64_t i) { return i % size; });
    }
  }
}

/// Each channel of the narrower tensor goes with a run of the wider one's.
void runs(const at::Tensor& a, const at::Tensor& b, int64_t dim, Channels& channels) {
  const Axis narrow = channels.axis(a.size(dim) < b.size(dim) ? a : b, dim);
  const Axis wide = channels.axis(a.size(dim) < b.size(dim) ? b : a, dim);
  if (narrow.size > 0) {
    channels.link(wide, narrow, [each = wide.size / narrow.size](int64_t i) { return i / each; });
  }
}

void repeat_interleave(const OperatorCall& call, Channels& channels) {
  if (integer(call.argument("repeats")) && integer(call.argument("dim"))) {
    const int64_t dim = named_dims(call, "dim")[0];
    same_except(first_input(call), first_result(call), dim, channels);
    runs(first_input(call), first_result(call), dim, channels);
    channels.counts({.name = "output_size", .axis = channels.axis(first_result(call), dim)});
  }
}

/// Trades an image's height and width for channels, or the reverse.
void regroup_pixels(const OperatorCall& call, Channels& channels) {
  const int64_t dim = first_input(call).dim() - 3;
  for (int64_t leading = 0; leading < dim; ++leading) {
    channels.same(channels.axis(first_input(call), leading),
                  channels.axis(first_result(call), leading));
  }
  runs(first_input(call), first_result(call), dim, channels);
}

/// The channels that become neighbours go together, so that the others keep their order.
void channel_shuffle(const OperatorCall& call, Channels& channels) {
  same_except(first_input(call), first_result(call), 1, channels);
  const Axis in = channels.axis(first_input(call), 1);
  const int64_t groups = integer(call.argument("groups")).value_or(1);
  const int64_t each = in.size / groups;
  channels.link(in, in, [each](int64_t i) { return i % each; });
  channels.link(channels.axis(first_result(call), 1), in,
                [groups](int64_t i) { return i / groups; });
}

void declare_view_rules(OperatorEntries& entries) {
  set_channels(entries,
               "view _unsafe_view reshape _reshape_copy flatten ravel squeeze unsqueeze view_as "
               "reshape_as atleast_1d atleast_2d atleast_3d",
               reshape);
  set_channels(entries, "unflatten", unflatten);
  set_channels(entries, "expand expand_as broadcast_to", expand);
  set_channels(entries,
               "contiguous alias detach data lift lift_fresh lift_fresh_copy requires_grad to "
               "_to_copy clone _lazy_clone type_as _autocast_to_reduced_precision "
               "_autocast_to_full_precision",
               copy);

  declare(entries, "numpy_T mT moveaxis", Metatype::kView, no_work);
  set_channels(entries, "permute", permutation([](const auto& call, auto& order) {
                 order = named_dims(call, "dims");
               }));
  set_channels(entries, "t numpy_T",
               permutation([](const auto& /*call*/, auto& order) { std::ranges::reverse(order); }));
  set_channels(entries, "mT", channel_equation("...mn -> ...nm"));
  set_channels(entries, "transpose swapaxes swapdims", permutation(swap_two));
  set_channels(entries, "movedim moveaxis", permutation(move_dims));

  set_channels(entries, "slice narrow narrow_copy", slice);
  set_channels(entries,
               "chunk unsafe_chunk split unsafe_split split_with_sizes unsafe_split_with_sizes "
               "tensor_split",
               split);
  set_channels(entries, "unfold", along("dimension"));
}

void declare_copy_rules(OperatorEntries& entries) {
  set_channels(entries, "cat concat concatenate", concatenate);
  set_channels(entries, "stack", stack);
  set_channels(entries,
               "select unbind index_select gather softmax _softmax _safe_softmax log_softmax "
               "_log_softmax cumsum cumprod topk",
               along("dim"));
  set_channels(entries, "flip roll", along("dims"));
  set_channels(entries, "tril triu", channel_equation("...__ -> ...__"));
  set_channels(entries, "index _unsafe_index", index);
  set_channels(entries,
               "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d "
               "replication_pad1d replication_pad2d replication_pad3d",
               pad);
  set_channels(entries, "repeat", repeat);
  set_channels(entries, "repeat_interleave", repeat_interleave);
  set_channels(entries, "pixel_shuffle pixel_unshuffle im2col", regroup_pixels);
  set_channels(entries, "channel_shuffle native_channel_shuffle", channel_shuffle);
  set_channels(entries,
               "copy fill zero empty_like zeros_like ones_like full_like rand_like randn_like",
               elementwise_channels);
  set_channels(entries, "empty zeros ones full rand randn new_empty new_zeros new_ones new_full",
               shaped_by_argument);
  set_channels(entries,
               "size sym_size stride sym_stride numel sym_numel dim is_contiguous "
               "is_floating_point is_complex result_type retain_grad",
               ignore_arguments);
}

}  // namespace

void declare_movement_channels(OperatorEntries& entries) {
  declare_view_rules(entries);
  declare_copy_rules(entries);
}

}  // namespace netfold::detail
