#include <ATen/ops/batch_norm_update_stats.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/adaptation/adapted_statistic.h>
#include <netfold/compression/adaptation/detail/batch_norm_adaptation.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "batchnorm_adaptation";
constexpr const char* kHookName = "adapted";
constexpr int kLast = std::numeric_limits<int>::max();
// Every spelling of the operator takes input, weight, bias, mean and variance.
constexpr int kMeanPort = 3;
constexpr int kVariancePort = 4;

/// Each channel's mean and variance over all the values so far, however they came in batches.
struct Moments {
  /// Returns false if the input is not finite.
  bool add(const at::Tensor& input) {
    if (input.numel() == 0) {
      return true;
    }
    const auto [new_mean, new_variance] = at::batch_norm_update_stats(
        input.to(c10::promoteTypes(input.scalar_type(), at::kFloat)), {}, {}, 0);
    const int64_t added = input.numel() / input.size(1);
    count += added;
    if (!mean.defined()) {
      mean = new_mean;
      variance = new_variance;
    } else {
      const double share = static_cast<double>(added) / static_cast<double>(count);
      variance =
          variance.lerp(new_variance, share).add(new_mean.sub(mean).square(), share * (1 - share));
      mean = mean.lerp(new_mean, share);
    }
    return variance.isfinite().all().item<bool>();
  }

  void transfer(Wire& wire) { wire(count, mean, variance); }

  int64_t count = 0;
  at::Tensor mean;
  at::Tensor variance;
};

/// The buffers of one batch norm, which several nodes may share: the mean, then the variance.
using Buffers = std::pair<WeightId, WeightId>;

std::multimap<Buffers, std::string> find_norms(const Network& net) {
  absl::flat_hash_set<std::string> folded;
  for (const InsertionCommand& command : net.hooks().list()) {
    const auto* hook = dynamic_cast<const CallHook*>(command.hook.get());
    if (hook != nullptr && hook->absorbed()) {
      folded.insert(command.point.address);
    }
  }
  const Graph graph = net.graph();
  std::multimap<Buffers, std::string> norms;
  for (const Node& node : graph.nodes()) {
    const auto is_stored = [&](int port) {
      return std::cmp_less(port, node.ports.size()) && node.ports[port].weight != kNoWeight &&
             !std::ranges::contains(node.edges, port, &Edge::port);
    };
    if (node.metatype == Metatype::kBatchNorm && node.runs_in_eval && is_stored(kMeanPort) &&
        is_stored(kVariancePort) && !folded.contains(node.address)) {
      norms.emplace(Buffers{node.ports[kMeanPort].weight, node.ports[kVariancePort].weight},
                    node.address);
    }
  }
  return norms;
}

/// Runs the network in eval mode. Each batch norm adds its input to its moments, and normalises
/// with them, so that later layers see what they will see afterwards.
class Estimation {
 public:
  explicit Estimation(Network& net) : net_(net), probe_(net.fork()) { plan(); }

  const std::map<Buffers, Moments>& moments() const { return moments_; }

  /// Each batch needs the moments of all before it, so the ranks take turns and hand them on.
  void observe(const Shard::Round& round, Ranks& ranks) {
    first_sample_ = round.first_sample;
    for (const int rank : round.ranks) {
      const bool own = rank == ranks.own();
      const std::map<Buffers, Moments> before = moments_;
      const bool is_new = own && !run(*round.example);
      if (const auto path = ranks.gather_examples(is_new ? round.example : nullptr)[rank]) {
        moments_ = before;
        net_.record(*path);
        plan();
      }
      if (is_new) {
        probe_.dry_run(*round.example);
      }
      take_moments(ranks, rank);
    }
  }

 private:
  void take_moments(Ranks& ranks, int from) {
    std::vector<Moments> list;
    for (const auto& [buffers, moments] : moments_) {
      list.push_back(moments);
    }
    list = ranks.broadcast("the moments of the batch norms", from, list);
    auto next = list.begin();
    for (auto& [buffers, moments] : moments_) {
      moments = *next++;
    }
  }

  /// False if the example takes a new path.
  bool run(const Example& example) const {
    try {
      return probe_.dry_run(example);
    } catch (const UnrecordedPath&) {
      return false;
    }
  }

  void plan() {
    probe_ = net_.fork();
    for (const auto& [buffers, address] : find_norms(net_)) {
      Moments& moments = moments_[buffers];
      const auto add = [&, address = address](int port, auto hook) {
        probe_.register_insertion_command(
            {InsertionPoint::operator_pre(address, port), hook, kLast});
      };
      add(0, [this, &moments, address = address](const at::Tensor& input) {
        if (!moments.add(input)) {
          throw Error(
              "compress",
              absl::StrCat(
                  "in the data for batch-norm adaptation, the batch that starts at sample ",
                  first_sample_, " (counting from 0) brings NaN or infinity to ", address, "."));
        }
      });
      for (const auto& [port, estimate] :
           {std::pair(kMeanPort, &moments.mean), std::pair(kVariancePort, &moments.variance)}) {
        add(port, [estimate = estimate](const at::Tensor& stored) {
          return estimate->defined() ? estimate->to(stored.dtype()) : stored;
        });
      }
    }
    probe_.commit();
  }

  Network& net_;
  Network probe_;
  std::map<Buffers, Moments> moments_;
  int64_t first_sample_ = 0;
};

class Builder : public AlgorithmBuilder {
 public:
  Builder(int64_t samples, Shard shard) : samples_(samples), shard_(std::move(shard)) {}

  std::string name() const override { return kName; }
  int priority() const override { return kLast; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    Estimation estimation(draft);
    if (estimation.moments().empty()) {
      return nullptr;
    }
    feed(estimation);
    // An earlier adaptation gives way.
    std::static_pointer_cast<NetworkState>(draft.ptr())
        ->change_hooks(
            [&, tree = draft.modules()](const Snapshot& /*snapshot*/,
                                        std::vector<InsertionCommand>& commands) {
              for (const auto& [buffers, moments] : estimation.moments()) {
                if (moments.count > 1) {
                  const auto count = static_cast<double>(moments.count);
                  install(commands, tree->weights()[buffers.first], moments.mean);
                  install(commands, tree->weights()[buffers.second],
                          moments.variance.mul(count / (count - 1)));
                }
              }
            },
            Detach::kYes);
    return nullptr;
  }

 private:
  void feed(Estimation& estimation) const {
    if (!shard_) {
      throw Error("compress", "batchnorm_adaptation needs data to estimate the statistics on.");
    }
    const int64_t samples =
        shard_.read({samples_, "Adapting batch norms", "adaptation sample"},
                    [&](const Shard::Round& round) { estimation.observe(round, shard_.ranks()); });
    if (samples < 2) {
      throw Error(
          "compress",
          absl::StrCat("batchnorm_adaptation needs at least 2 samples, but got ", samples, "."));
    }
  }

  /// The hook runs after the buffer's others, whose effect the estimate already holds.
  static void install(std::vector<InsertionCommand>& commands, const WeightInfo& buffer,
                      const at::Tensor& estimate) {
    const c10::InferenceMode trainable(false);
    InsertionCommand added(
        InsertionPoint::weight(buffer.name),
        std::make_shared<AdaptedStatistic>(estimate.to(buffer.tensor.dtype(), false, true)),
        priority::kDefault, kHookName);
    added.owner = kName;
    std::erase_if(commands, [&](const InsertionCommand& command) {
      return command.point == added.point && command.name == kHookName;
    });
    for (const InsertionCommand& command : commands) {
      if (command.point == added.point) {
        added.priority = std::max(added.priority, command.priority);
      }
    }
    commands.push_back(std::move(added));
  }

  int64_t samples_;
  Shard shard_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_batch_norm_adaptation(const Config& config,
                                                             const Shard& shard) {
  constexpr int64_t kDefaultSamples = 2000;
  int64_t samples = 0;
  for (const ConfigSection& section : config.algorithms()) {
    if (const ConfigSection initializer = section.child("initializer"); initializer.has(kName)) {
      const ConfigSection adaptation = initializer.child(kName);
      adaptation.allow({"num_bn_adaptation_samples"});
      samples = std::max(
          samples, adaptation.integer("num_bn_adaptation_samples", kDefaultSamples, {.min = 0}));
    }
  }
  return samples > 0 ? std::make_shared<Builder>(samples, shard) : nullptr;
}

}  // namespace netfold::detail
