#include <netfold/compression/adaptation/adapted_statistic.h>
#include <netfold/compression/checkpoint/detail/restorers.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/compression/distillation/detail/knowledge_distillation.h>
#include <netfold/compression/distillation/detail/teacher.h>
#include <netfold/compression/folding/detail/folded_hooks.h>
#include <netfold/compression/pruning/detail/channel_mask.h>
#include <netfold/compression/pruning/detail/filter_pruning.h>
#include <netfold/compression/quantization/detail/bias_correction.h>
#include <netfold/compression/quantization/detail/quantization.h>
#include <netfold/compression/quantization/reconstruction/detail/learned_rounding.h>
#include <netfold/compression/sparsity/detail/const_sparsity.h>
#include <netfold/compression/sparsity/detail/learned_mask.h>
#include <netfold/compression/sparsity/detail/magnitude_sparsity.h>
#include <netfold/compression/sparsity/detail/mask.h>
#include <netfold/compression/sparsity/detail/rb_sparsity.h>
#include <netfold/compression/weight_compression/detail/packed_weight.h>
#include <netfold/compression/weight_compression/detail/weight_compression.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

template <typename Restore>
Restore restorer(const std::map<std::string_view, Restore>& table, const std::string& type) {
  const auto found = table.find(type);
  if (found == table.end()) {
    throw Error("load", "this version of netfold does not know the type " + in_quotes(type) + ".");
  }
  return found->second;
}

}  // namespace

// The names in these tables are part of the file format.

std::shared_ptr<Hook> restore_hook(const std::string& type, const Restored& saved) {
  static const std::map<std::string_view, std::shared_ptr<Hook> (*)(const Restored&)> kHooks = {
      {"adapted_statistic", &AdaptedStatistic::restore},
      {"channel_mask", &ChannelMask::restore},
      {"folded_bias", &ShiftedBias::restore},
      {"folded_norm", &Folded::restore},
      {"folded_weight", &ScaledWeight::restore},
      {"learned_mask", &LearnedMask::restore},
      {"learned_rounding", &LearnedRounding::restore},
      {"mask", &Mask::restore},
      {"packed_weight", &PackedWeight::restore},
      {"quantizer", &Quantizer::restore},
      {"bias_shift", &BiasShift::restore},
      {"bias_supply", &BiasSupply::restore},
      {"work_shares", &WorkShares::restore},
      {"teacher", &Teacher::restore},
  };
  return restorer(kHooks, type)(saved);
}

std::shared_ptr<Algorithm> restore_algorithm(const std::string& type, const Restored& saved,
                                             const Network& net) {
  using Restore = std::shared_ptr<Algorithm> (*)(const Restored&, const Network&);
  static const std::map<std::string_view, Restore> kAlgorithms = {
      {"quantization", &Quantization::restore},
      {"filter_pruning", &restore_filter_pruning},
      {"const_sparsity", &restore_const_sparsity},
      {"knowledge_distillation", &restore_knowledge_distillation},
      {"magnitude_sparsity", &restore_magnitude_sparsity},
      {"rb_sparsity", &restore_rb_sparsity},
      {"weight_compression", &restore_weight_compression},
  };
  return restorer(kAlgorithms, type)(saved, net);
}

}  // namespace netfold::detail
