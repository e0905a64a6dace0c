#include <ATen/ops/tensor.h>
#include <netfold/compression/detail/model_link.h>
#include <netfold/compression/pruning/detail/analysis.h>
#include <netfold/compression/pruning/detail/filter_pruning.h>
#include <netfold/compression/pruning/detail/masking.h>
#include <netfold/compression/pruning/detail/saved_map.h>
#include <netfold/compression/pruning/detail/settings.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "filter_pruning";
constexpr double kRounding = 1e-9;

Scores restore_scores(const Restored& saved, std::string_view key, const ChannelMap& map) {
  const at::Tensor scores = saved.tensor(key, at::kDouble).cpu().contiguous();
  if ((scores.numel() != 0 && scores.numel() != std::ssize(map.units)) ||
      !scores.isfinite().all().item<bool>()) {
    saved.fail(key, "must be empty or have a finite score for each unit");
  }
  return {scores.const_data_ptr<double>(), scores.const_data_ptr<double>() + scores.numel()};
}

class FilterPruning : public Algorithm, public Savable {
 public:
  FilterPruning(PruningSettings settings, ChannelMap map, Network& draft, const Shard& shard)
      : settings_(std::move(settings)),
        model_(draft.model()),
        graph_(draft.graph()),
        map_(std::move(map)),
        groups_(form_groups(map_)),
        masking_(map_, draft) {
    if (settings_.importance == Importance::kTaylor && !groups_.empty()) {
      taylor_ = taylor_scores(map_, draft, shard);
    }
    const Scores ranked = scores(*draft.modules());
    const Removed none(map_.units.size());
    const Removed last = select(ranked, none, settings_.target);
    require_reachable(last);
    level_ = settings_.level(0);
    masking_.remove(map_, level_ == settings_.target ? last : select(ranked, none, level_));
  }

  FilterPruning(const Restored& saved, const Network& net)
      : settings_(saved.config("config")),
        model_(net.model()),
        graph_(net.graph()),
        map_(restore_map(saved.child("map"), graph_)),
        groups_(form_groups(map_)),
        masking_(saved.child("hooks"), net),
        taylor_(restore_scores(saved, "taylor", map_)),
        from_training_(restore_scores(saved, "from_training", map_)),
        epoch_(saved.integer("epoch", {.min = -1})),
        level_(saved.number("level", {.min = 0, .max = 1})) {}

  Saved saved() const override {
    return {kName,
            {{"config", settings_.section},
             {"map", save_map(map_, graph_)},
             {"hooks", masking_.saved()},
             {"taylor", at::tensor(taylor_)},
             {"from_training", at::tensor(from_training_.scores())},
             {"epoch", epoch_},
             {"level", level_}}};
  }

  void step() override {
    if (settings_.importance != Importance::kTaylor || level_ == settings_.target) {
      return;
    }
    const SuspendTracing suspended;
    const at::NoGradGuard no_grad;
    from_training_.add(map_, model_.describe());
  }

  void epoch_step() override {
    if (const double level = settings_.level(epoch_ + 1); level != level_) {
      const SuspendTracing suspended;
      const at::NoGradGuard no_grad;
      if (Scores gathered = std::exchange(from_training_, GradientScores()).scores();
          !gathered.empty()) {
        taylor_ = std::move(gathered);
      }
      // The model may hold other tensors by now, after a move or a load.
      masking_.remove(map_, select(scores(model_.describe()), masking_.removed(map_), level));
      level_ = level;
    }
    ++epoch_;
  }

  Stage stage() const override {
    if (level_ == 0) {
      return Stage::kUncompressed;
    }
    return level_ == settings_.target ? Stage::kFull : Stage::kPartial;
  }

  AlgorithmStatistics statistics() const override {
    const SuspendTracing suspended;
    const Removed removed = masking_.removed(map_);
    AlgorithmStatistics statistics{
        kName,
        {{"level", level_},
         {"target", settings_.target},
         {"groups", groups_.size()},
         {"channels_removed", removed_share(map_, removed, Measure::kChannels)},
         {"macs_removed", removed_share(map_, removed, Measure::kMacs)}},
        {{"layers", {}}, {"whole", whole_layers()}}};
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const size_t index : groups_[group].layers) {
        const ChannelMap::Layer& layer = map_.layers[index];
        statistics.tables["layers"].push_back({graph_[layer.node].address,
                                               {{"group", group},
                                                {"channels", map_.axes[layer.axis].size()},
                                                {"kept", map_.kept(layer.axis, removed)}}});
      }
    }
    return statistics;
  }

 private:
  Scores scores(const ModuleTree& tree) const {
    if (settings_.importance != Importance::kTaylor) {
      return filter_scores(map_, tree, settings_.importance);
    }
    return taylor_.empty() ? Scores(map_.units.size()) : taylor_;
  }

  Removed select(const Scores& ranked, const Removed& removed, double level) const {
    return select_units(map_, groups_, ranked, removed, settings_.selection(level));
  }

  /// A row for each layer and each reason for which some of its channels stay.
  std::vector<AlgorithmStatistics::Row> whole_layers() const {
    std::vector<AlgorithmStatistics::Row> rows;
    for (const ChannelMap::Layer& layer : map_.layers) {
      std::map<int32_t, double> counts;
      for (const Unit unit : map_.axes[layer.axis]) {
        if (unit != kNoUnit && !map_.is_free(unit)) {
          ++counts[map_.units[unit].reason];
        }
      }
      for (const auto& [reason, count] : counts) {
        rows.push_back({graph_[layer.node].address, {{"channels", count}}, map_.reasons[reason]});
      }
    }
    return rows;
  }

  std::string first_reasons() const {
    constexpr size_t kShown = 3;
    const std::vector<AlgorithmStatistics::Row> rows = whole_layers();
    std::string text;
    for (const auto& row : std::span(rows).first(std::min(kShown, rows.size()))) {
      absl::StrAppend(&text, " The channels of ", row.name, " stay: ", row.note, ".");
    }
    return rows.size() <= kShown ? text
                                 : absl::StrCat(text, " The statistics of a lower target list ",
                                                rows.size() - kShown, " more.");
  }

  void require_reachable(const Removed& most) const {
    const double share = removed_share(map_, most, Measure::kMacs);
    if (settings_.measure == Measure::kMacs && share < settings_.target - kRounding) {
      throw Error("compress",
                  absl::StrCat("a pruning_flops_target of ", settings_.target,
                               " cannot be reached. At most ", std::floor(share * 1000) / 1000,
                               " of this model's MACs can be removed.", first_reasons()));
    }
    if (groups_.empty()) {
      TORCH_WARN("[compress] filter_pruning can remove no channel.", first_reasons());
    }
  }

  PruningSettings settings_;
  ModelLink model_;
  Graph graph_;
  ChannelMap map_;
  std::vector<Group> groups_;
  Masking masking_;
  /// The Taylor scores in use, and those gathered since they were. Either may be empty.
  Scores taylor_;
  GradientScores from_training_;
  /// -1 until the first epoch_step.
  int64_t epoch_ = -1;
  double level_ = 0;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup)
      : settings_(setup.section), reach_(setup.reach), shard_(setup.shard) {}

  std::string name() const override { return kName; }
  int priority() const override { return priority::kPruning; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const at::NoGradGuard no_grad;
    draft.require_example("compress");
    ChannelMap map = analyse_channels(draft, {.examples = draft.examples().size()}).map;
    if (map.layers.empty()) {
      throw Error("compress", "filter_pruning finds no convolution, linear layer or embedding.");
    }
    const Graph graph = draft.graph();
    for (const ChannelMap::Layer& layer : map.layers) {
      if (const char* why = exemption(graph[layer.node], layer)) {
        map.keep_whole(map.axes[layer.axis], graph[layer.node].address + " " + why);
      }
    }
    const Removed earlier = masked_units(map, channel_masks(draft));
    std::vector<Unit> gone;
    for (Unit unit = 0; unit < std::ssize(earlier); ++unit) {
      gone.insert(gone.end(), earlier[unit] ? 1 : 0, unit);
    }
    map.keep_whole(gone, "an earlier pruning has masked them");
    return std::make_shared<FilterPruning>(settings_, std::move(map), draft, shard_);
  }

 private:
  /// Null for a layer whose filters may go.
  const char* exemption(const Node& node, const ChannelMap::Layer& layer) const {
    const bool mixes_channels = is_a(node.metatype, Metatype::kConvolution) &&
                                node.metatype != Metatype::kDepthwiseConvolution;
    if (!node.runs_in_eval) {
      return "runs only in training";
    }
    if (!reach_.includes(node)) {
      return "is in an ignored scope";
    }
    if (mixes_channels && layer.first && !settings_.prunes_first) {
      return "is a first convolution, and prune_first_conv is false";
    }
    if (mixes_channels && layer.strided && !layer.first && !settings_.prunes_strided &&
        node.metatype != Metatype::kTransposedConvolution) {
      return "has a stride, and prune_downsample_convs is false";
    }
    return nullptr;
  }

  PruningSettings settings_;
  Reach reach_;
  Shard shard_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_filter_pruning(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_filter_pruning(const Restored& saved, const Network& net) {
  return std::make_shared<FilterPruning>(saved, net);
}

}  // namespace netfold::detail
