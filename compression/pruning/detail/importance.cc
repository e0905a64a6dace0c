#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/pruning/detail/importance.h>
#include <netfold/compression/pruning/detail/observed_run.h>
#include <netfold/graph/error.h>
#include <torch/csrc/autograd/autograd.h>

namespace netfold::detail {
namespace {

constexpr int64_t kTaylorSamples = 256;

const at::Tensor& weight_named(const ModuleTree& tree, const std::string& name,
                               const ChannelMap& map, const AxisPlace& place) {
  const WeightId id = tree.find_weight(name);
  if (id != kNoWeight) {
    const at::Tensor& weight = tree.weights()[id].tensor;
    if (weight.dim() > place.dim && weight.size(0) % place.groups == 0 && !weight.is_meta() &&
        weight.size(place.dim) * place.groups == std::ssize(map.axes[place.axis])) {
      return weight;
    }
  }
  throw Error("filter_pruning", "ranking channels needs the values of the parameter \"" + name +
                                    "\" in its recorded shape, which the model does not have.");
}

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.detach().to(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
}

/// A matrix with a row for each channel at `place`.
at::Tensor channel_rows(const at::Tensor& tensor, const AxisPlace& place) {
  const at::Tensor wide = widened(tensor);
  const at::Tensor front = place.groups == 1
                               ? wide.movedim(place.dim, 0)
                               : wide.unflatten(0, {place.groups, -1}).transpose(1, 2);
  return front.reshape({tensor.size(place.dim) * place.groups, -1});
}

std::vector<double> to_vector(const at::Tensor& values) {
  const at::Tensor plain = values.to(at::kCPU, at::kDouble).contiguous();
  return {plain.const_data_ptr<double>(), plain.const_data_ptr<double>() + plain.numel()};
}

bool all_finite(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

/// Each row's distance from all the others. The least lie nearest their geometric median.
at::Tensor summed_distances(const at::Tensor& rows) {
  constexpr int64_t kBlock = 1024;
  const at::Tensor centred = rows.sub(rows.mean(0));
  const at::Tensor squares = centred.square().sum(1);
  at::Tensor sums = squares.new_zeros(squares.sizes());
  for (int64_t first = 0; first < rows.size(0); first += kBlock) {
    const at::Tensor block = centred.slice(0, first, first + kBlock);
    at::Tensor distances = squares.addmm(block, centred.t(), 1, -2);
    distances.add_(squares.slice(0, first, first + kBlock).unsqueeze(1)).diagonal(first).zero_();
    sums.add_(distances.clamp_min_(0).sqrt_().sum(0));
  }
  return sums;
}

/// The norms along the second axis. Blocks that fit the cache are faster than a transposed copy.
at::Tensor column_norms(const at::Tensor& weight, int64_t order) {
  constexpr int64_t kBlock = 1 << 17;
  at::Tensor sums;
  for (const at::Tensor& block : weight.detach().split(1 + (kBlock / weight[0].numel()))) {
    const at::Tensor own = (order == 1 ? widened(block).abs() : widened(block).square()).sum(0);
    sums = sums.defined() ? sums.add_(own) : own;
  }
  return sums.reshape({weight.size(1), -1}).sum(1).pow(1 / static_cast<double>(order));
}

at::Tensor measure(const at::Tensor& weight, const AxisPlace& place, Importance importance) {
  if (importance == Importance::kGeometricMedian) {
    return summed_distances(channel_rows(weight, place));
  }
  const int64_t order = importance == Importance::kL1 ? 1 : 2;
  return place.dim == 1 && place.groups == 1
             ? column_norms(weight, order)
             : at::linalg_vector_norm(channel_rows(weight, place), order, 1);
}

/// Each unit's mean, over its channels in the weights that have `role` for it.
Scores relative_measures(const ChannelMap& map, const ModuleTree& tree, Importance importance,
                         bool AxisPlace::* role) {
  Scores sums(map.units.size());
  std::vector<int> counts(map.units.size());
  for (const auto& [name, layout] : map.weights) {
    for (const AxisPlace& place : layout) {
      if (!(place.*role) || !map.has_free(place.axis)) {
        continue;
      }
      const std::vector<double> values =
          to_vector(measure(weight_named(tree, name, map, place), place, importance));
      if (!all_finite(values)) {
        throw Error("filter_pruning", "the parameter \"" + name + "\" holds NaN or infinity.");
      }
      const double mean =
          std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        if (const Unit unit = map.axes[place.axis][i]; unit != kNoUnit) {
          sums[unit] += mean > 0 ? values[i] / mean : 0;
          ++counts[unit];
        }
      }
    }
  }
  for (size_t unit = 0; unit < sums.size(); ++unit) {
    sums[unit] /= std::max(counts[unit], 1);
  }
  return sums;
}

/// Adds to each unit's score the square of the sum of its channels, for each row of `changes`.
void add_squares(const at::Tensor& changes, const std::vector<Unit>& units, Scores& scores) {
  absl::flat_hash_map<Unit, int64_t> columns;
  std::vector<int64_t> column_of;
  for (const Unit unit : units) {
    column_of.push_back(columns.emplace(unit, columns.size()).first->second);
  }
  const std::vector<double> sums =
      to_vector(at::zeros({changes.size(0), std::ssize(columns)}, at::kDouble)
                    .index_add_(1, at::tensor(column_of), changes.to(at::kCPU, at::kDouble))
                    .square()
                    .sum(0));
  for (const auto& [unit, column] : columns) {
    if (unit != kNoUnit) {
      scores[unit] += sums[column];
    }
  }
}

/// Multiplies each reader's input by ones, one for each sample and channel. Their gradients are the
/// first-order changes.
class TaylorProbe {
 public:
  TaylorProbe(const ChannelMap& map, const Network& net) : map_(map), probe_(net.fork()) {
    const Graph graph = net.graph();
    for (const auto& [node, port, place] : map.readers) {
      if (map.has_free(place.axis)) {
        probe_.register_insertion_command(
            {InsertionPoint::operator_pre(graph[node].address, port),
             [this, place = place](const at::Tensor& input) { return gate(input, place); }});
      }
    }
    probe_.commit();
  }

  void observe(const Example& example, int64_t first_sample, Scores& scores) {
    gates_.clear();
    axes_.clear();
    RunObserver observer;
    observer.run(probe_, example, {.gradients = true});
    std::vector<at::Tensor> outputs = observer.outputs();
    std::erase_if(outputs, [](const at::Tensor& output) { return !output.requires_grad(); });
    if (const auto loss = std::ranges::find(outputs, 0, &at::Tensor::dim); loss != outputs.end()) {
      outputs = {*loss};
    }
    if (outputs.empty() || gates_.empty()) {
      throw Error("compress", "the taylor importance needs an output that has a gradient.");
    }
    // The expected square of a sum with random signs is the sum of the squares. A batch gets the
    // same signs whichever rank reads it.
    const at::Generator generator = at::detail::createCPUGenerator(first_sample);
    std::vector<at::Tensor> signs;
    for (const at::Tensor& output : outputs) {
      signs.push_back(at::randint(2, output.sizes(), generator).mul(2).sub(1).to(output.options()));
    }
    const auto changes = torch::autograd::grad(outputs, gates_, signs, false, false, true);
    for (size_t i = 0; i < changes.size(); ++i) {
      const std::vector<Unit>& units = map_.axes[axes_[i]];
      if (changes[i].defined()) {
        add_squares(changes[i].reshape({-1, std::ssize(units)}), units, scores);
      }
    }
  }

 private:
  at::Tensor gate(const at::Tensor& input, const AxisPlace& place) {
    if (input.dim() <= place.dim || input.size(place.dim) != std::ssize(map_.axes[place.axis])) {
      return {};
    }
    std::vector<int64_t> shape(input.dim(), 1);
    shape[0] = input.size(0);
    shape[place.dim] = input.size(place.dim);
    axes_.push_back(place.axis);
    return input.mul(gates_.emplace_back(at::ones(shape, input.options()).requires_grad_()));
  }

  const ChannelMap& map_;
  Network probe_;
  std::vector<at::Tensor> gates_;
  std::vector<AxisIndex> axes_;
};

}  // namespace

Scores filter_scores(const ChannelMap& map, const ModuleTree& tree, Importance importance) {
  Scores scores = relative_measures(map, tree, importance, &AxisPlace::makes);
  std::ranges::transform(scores, relative_measures(map, tree, importance, &AxisPlace::reads),
                         scores.begin(), std::multiplies());
  return scores;
}

Scores taylor_scores(const ChannelMap& map, const Network& net, const Shard& shard) {
  if (!shard) {
    throw Error("compress", "the taylor importance of filter_pruning needs data.");
  }
  const c10::InferenceMode trainable(false);
  TaylorProbe probe(map, net);
  Scores scores(map.units.size());
  const std::string batch = "the batch that starts at sample";
  const auto observe = [&](const Shard::Round& round) {
    if (round.example != nullptr) {
      probe.observe(*round.example, round.first_sample, scores);
    }
    if (!all_finite(scores)) {
      throw Error("compress", c10::str(batch, " ", round.first_sample,
                                       " (counting from 0) gives gradients of NaN or infinity."));
    }
  };
  if (shard.read({kTaylorSamples, "Ranking channels", batch}, observe) == 0) {
    throw Error("compress", "the data for the taylor importance of filter_pruning is empty.");
  }
  Scores sums(scores.size());
  for (const Scores& each : shard.ranks().gather("the importance of channels", scores)) {
    std::ranges::transform(sums, each, sums.begin(), std::plus());
  }
  return sums;
}

GradientScores::GradientScores(const Scores& earlier)
    : sums_(earlier.empty() ? at::Tensor() : at::tensor(earlier)) {}

const at::Tensor& GradientScores::slots_of(const ChannelMap& map, AxisIndex axis,
                                           at::Device device) {
  at::Tensor& slots = slots_[axis];
  if (!slots.defined() || slots.device() != device) {
    std::vector<int64_t> numbers;
    for (const Unit unit : map.axes[axis]) {
      numbers.push_back(unit == kNoUnit ? 0 : unit + 1);
    }
    slots = at::tensor(numbers).to(device);
  }
  return slots;
}

void GradientScores::add(const ChannelMap& map, const ModuleTree& tree) {
  at::Tensor added;
  for (const auto& [name, layout] : map.weights) {
    for (const AxisPlace& place : layout) {
      if (!place.reads || !map.has_free(place.axis)) {
        continue;
      }
      if (const at::Tensor& weight = weight_named(tree, name, map, place);
          weight.grad().defined()) {
        const at::Tensor changes =
            channel_rows(weight.mul(weight.grad()), place).sum(1).to(at::kDouble);
        const at::Tensor squares =
            changes.new_zeros({std::ssize(map.units) + 1})
                .index_add_(0, slots_of(map, place.axis, weight.device()), changes)
                .slice(0, 1)
                .square();
        added = added.defined() ? added.add_(squares.to(added.device())) : squares;
      }
    }
  }
  if (added.defined()) {
    added.masked_fill_(added.isfinite().all().logical_not(), 0);
    sums_ = sums_.defined() ? added.add_(sums_.to(added.device())) : added;
  }
}

Scores GradientScores::scores() const {
  const Scores sums = sums_.defined() ? to_vector(sums_) : Scores();
  return std::ranges::count(sums, 0.0) == std::ssize(sums) ? Scores() : sums;
}

}  // namespace netfold::detail
