#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>

namespace netfold::detail {
namespace {

/// For operators that read only the shape, dtype or device of `argument`.
OperatorInfo shaped_like(Metatype metatype, const char* argument) {
  return {.metatype = metatype, .metadata_arguments = {argument}, .work = no_work};
}

/// The length of the runs that are ordered: the axis `dim`, or else the whole tensor.
int64_t run_length(const OperatorCall& call) {
  const at::Tensor& input = call.arguments[0].toTensor();
  const auto dim = integer(call.argument("dim"));
  return dim && input.dim() > 0 ? input.size(*dim) : input.numel();
}

Work sort_work(const OperatorCall& call) { return per_input(ceil_log2(run_length(call)))(call); }

/// Each element is compared with a heap of k.
Work topk_work(const OperatorCall& call) {
  return per_input(1 + ceil_log2(integer(call.argument("k")).value_or(1)))(call);
}

/// A binary search for each output element.
Formula search_work(const char* haystack) {
  return [haystack](const OperatorCall& call) {
    return per_output(ceil_log2(call.argument(haystack).toTensor().size(-1) + 1))(call);
  };
}

Work membership_work(const OperatorCall& call) {
  return per_output(1 + ceil_log2(elements(call.arguments[1])))(call);
}

/// One operation for each element of `argument`.
Formula per_element_of(const char* argument) {
  return [argument](const OperatorCall& call) {
    return Work{.pointwise_flops = elements(call.argument(argument))};
  };
}

Work scatter_work(const OperatorCall& call) {
  return call.argument("reduce").isNone() ? Work{} : per_element_of("index")(call);
}

/// Values that are broadcast count once for each index.
Work put_work(const OperatorCall& call) {
  const int64_t updates = most_elements(call.arguments.slice(1, 2));
  return {.pointwise_flops = is_true(call.argument("accumulate")) ? updates : 0};
}

void declare_views(OperatorEntries& entries) {
  // Other views are recognised by the aliasing in their schemas.
  declare(entries,
          "view _unsafe_view reshape _reshape_alias flatten unflatten ravel contiguous alias "
          "detach data lift lift_fresh expand broadcast_to select slice narrow chunk unsafe_chunk "
          "split unsafe_split split_with_sizes unsafe_split_with_sizes tensor_split unbind permute "
          "t transpose swapaxes swapdims movedim squeeze unsqueeze as_strided unfold diagonal "
          "atleast_1d atleast_2d atleast_3d requires_grad",
          Metatype::kView, no_work);
  declare(entries, "view_as reshape_as expand_as", shaped_like(Metatype::kView, "other"));
  declare(entries,
          "to _to_copy clone _lazy_clone lift_fresh_copy chalf pin_memory _pin_memory to_dense "
          "_to_dense to_mkldnn _autocast_to_reduced_precision _autocast_to_full_precision",
          Metatype::kCast, no_work);
  declare(entries, "type_as", shaped_like(Metatype::kCast, "other"));
}

void declare_copies(OperatorEntries& entries) {
  declare(entries,
          "cat concat concatenate stack _stack hstack vstack dstack row_stack column_stack",
          Metatype::kConcatenate, no_work);
  declare(entries,
          "copy _copy_from fill zero fill_diagonal set set_data resize index _unsafe_index "
          "_unsafe_masked_index index_select index_copy index_fill gather take take_along_dim "
          "masked_select masked_scatter slice_scatter select_scatter diagonal_scatter "
          "as_strided_scatter narrow_copy _reshape_copy repeat repeat_interleave tile roll flip "
          "fliplr flipud rot90 tril triu diag diag_embed diagflat block_diag meshgrid "
          "broadcast_tensors cartesian_prod combinations one_hot complex pad _pad_enum "
          "_pad_circular constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d "
          "replication_pad1d replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle "
          "channel_shuffle native_channel_shuffle im2col max_unpool2d max_unpool3d fft_fftshift "
          "fft_ifftshift pad_sequence _pack_padded_sequence _pad_packed_sequence "
          "_nested_tensor_from_mask to_padded_tensor flatten_dense_tensors "
          "unflatten_dense_tensors _cudnn_rnn_flatten_weight",
          Metatype::kMove, no_work);
  declare(entries, "resize_as", shaped_like(Metatype::kMove, "the_template"));

  // These compare or accumulate while they move.
  declare(entries, "sort argsort msort mode quantile nanquantile _unique _unique2 unique_dim",
          Metatype::kMove, sort_work);
  declare(entries, "topk", Metatype::kMove, topk_work);
  declare(entries,
          "nonzero nonzero_numpy nonzero_static argwhere unique_consecutive unique_dim_consecutive "
          "col2im",
          Metatype::kMove, per_input(1));
  declare(entries, "bucketize", Metatype::kMove, search_work("boundaries"));
  declare(entries, "searchsorted", Metatype::kMove, search_work("sorted_sequence"));
  declare(entries, "isin", Metatype::kMove, membership_work);
  declare(entries, "scatter scatter_reduce", Metatype::kMove, scatter_work);
  declare(entries, "scatter_add", Metatype::kMove, per_element_of("index"));
  declare(entries, "index_add index_reduce", Metatype::kMove, per_element_of("source"));
  declare(entries, "index_put _index_put_impl _unsafe_index_put put", Metatype::kMove, put_work);
}

void declare_factories(OperatorEntries& entries) {
  declare(entries,
          "empty empty_strided zeros ones full eye scalar_tensor empty_like zeros_like ones_like "
          "full_like",
          Metatype::kFactory, no_work);
  declare(entries,
          "arange range linspace logspace rand randn randint randperm rand_like randn_like "
          "randint_like hann_window hamming_window bartlett_window blackman_window kaiser_window "
          "fft_fftfreq fft_rfftfreq",
          Metatype::kFactory, per_output(1));
  declare(entries, "new_empty new_empty_strided new_zeros new_ones new_full _shape_as_tensor",
          shaped_like(Metatype::kFactory, "self"));
  declare(entries, "_dim_arange", shaped_like(Metatype::kFactory, "like"));
}

void declare_queries(OperatorEntries& entries) {
  declare(entries,
          "item _local_scalar_dense is_nonzero size sym_size stride sym_stride numel sym_numel dim "
          "storage_offset sym_storage_offset is_contiguous is_floating_point is_complex is_signed "
          "is_conj is_neg is_inference is_leaf is_pinned is_same_size is_set_to is_coalesced "
          "output_nr _version retain_grad retains_grad result_type can_cast promote_types "
          "record_stream _has_compatible_shallow_copy_type _fused_sdp_choice _assert_async "
          "_assert_scalar _assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size "
          "_nnpack_available cudnn_is_acceptable _use_cudnn_rnn_flatten_weight _print "
          "profiler::_record_function_enter profiler::_record_function_enter_new "
          "profiler::_record_function_exit",
          Metatype::kQuery, no_work);
  declare(entries, "equal _nested_tensor_from_mask_left_aligned", Metatype::kQuery, per_input(1));
  declare(entries, "allclose", Metatype::kQuery, per_element(3));
}

}  // namespace

void declare_movement(OperatorEntries& entries) {
  declare_views(entries);
  declare_copies(entries);
  declare_factories(entries);
  declare_queries(entries);
}

}  // namespace netfold::detail
