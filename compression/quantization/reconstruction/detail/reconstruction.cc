#include <ATen/ops/mse_loss.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/blockwise/detail/block_runner.h>
#include <netfold/compression/blockwise/detail/example_programs.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/progress.h>
#include <netfold/compression/quantization/reconstruction/detail/finished_blocks.h>
#include <netfold/compression/quantization/reconstruction/detail/learned_rounding.h>
#include <netfold/compression/quantization/reconstruction/detail/learners.h>
#include <netfold/compression/quantization/reconstruction/detail/reconstruction.h>

#include <numeric>

namespace netfold::detail {
namespace {

using Part = Installation::Part;
using Tensors = BlockRunner::Tensors;

constexpr const char* kSnr = "snr_db";

at::Tensor squared_error(const Tensors& outputs, std::span<const CachedTensor> targets) {
  at::Tensor sum = at::zeros({}, at::kFloat);
  for (size_t i = 0; i < outputs.size(); ++i) {
    sum = sum.add(at::mse_loss(outputs[i].to(at::kFloat), targets[i].get().to(at::kFloat),
                               at::Reduction::Sum));
  }
  return sum;
}

size_t fingerprint_of(const Network& net, const Installation& installation,
                      const ReconstructionOptions& options, const BlockRunner& runner) {
  std::string text = absl::StrCat(options.iterations, " ", options.batch_size, " ", options.samples,
                                  " ", options.drop_probability, " ", options.seed);
  size_t digest = 0;
  for (const Part& part : installation.parts) {
    const Quantizer& quantizer = *part.fitted.quantizer;
    absl::StrAppend(&text, " ", part.name, " ", quantizer.grid().low, " ", quantizer.grid().high);
    for (const auto& tensors : {quantizer.parameters(), quantizer.buffers(), part.weights}) {
      for (const at::Tensor& tensor : tensors) {
        digest = flat::digest(tensor, digest);
      }
    }
  }
  const BlockRunner::Stream data = runner.start();
  for (const auto& batch : data.batches) {
    for (const auto& [value, tensor] : batch) {
      digest = flat::digest(tensor.get(), digest);
    }
  }
  const auto tree = net.modules();
  for (const WeightInfo& weight : tree->weights()) {
    if (weight.tensor.defined() && weight.tensor.layout() == at::kStrided) {
      digest = flat::digest(weight.tensor, digest);
    }
  }
  return digest ^ std::hash<std::string>()(text);
}

class Reconstructor {
 public:
  Reconstructor(const Network& net, Installation& installation,
                const ReconstructionOptions& options, const Data& data)
      : options_(options), runner_(capture(net, installation, data)) {
    if (!options.resume_directory.empty()) {
      finished_.emplace(options.resume_directory,
                        fingerprint_of(net, installation, options, runner_));
    }
  }

  std::vector<AlgorithmStatistics::Row> run() {
    const flat::PlainExecution plain;
    const auto in_float = [this](Hook& hook, const at::Tensor& x) { return unrounded(hook, x); };
    const auto in_integers = [this](Hook& hook, const at::Tensor& x) { return rounded(hook, x); };
    std::vector<AlgorithmStatistics::Row> rows;
    exact_ = rounded_ = runner_.start();
    Progress progress("Reconstructing", std::ssize(runner_.blocks()) * options_.iterations);
    for (block_ = 0; block_ < runner_.blocks().size(); ++block_) {
      // A quantizer that several blocks share is tuned in the first.
      own_.clear();
      std::ranges::copy_if(runner_.hooks_in(block_), std::back_inserter(own_),
                           [this](Hook* hook) { return tuned_.insert(hook).second; });
      if (!own_.empty()) {
        rows.push_back(settle_block(progress));
      }
      exact_ = runner_.advance(std::move(exact_), in_float);
      rounded_ = runner_.advance(std::move(rounded_), in_integers);
      progress.set(static_cast<int64_t>(block_ + 1) * options_.iterations);
    }
    for (const auto& [hook, rounding] : roundings_) {
      add_rounding(*parts_.at(hook), rounding);
    }
    return rows;
  }

 private:
  BlockRunner capture(const Network& net, Installation& installation, const Data& data) {
    Network probe = net.fork();
    std::vector<std::shared_ptr<Hook>> open;
    for (Part& part : installation.parts) {
      part.queue_on(probe);
      open.push_back(part.fitted.quantizer);
      parts_[open.back().get()] = &part;
    }
    probe.commit();
    return {probe, open, data, options_.samples, options_.cache};
  }

  static void add_rounding(Part& part, const std::shared_ptr<LearnedRounding>& rounding) {
    if (!rounding->shift().any().item<bool>()) {
      return;
    }
    const at::Tensor& weight = part.weights[0];
    const at::Tensor error = part.fitted.quantizer->forward(rounding->forward(weight)).sub(weight);
    part.fitted.noise = error.to(at::kFloat).square().sum().item<double>();
    const InsertionPoint point = part.commands[0].point;
    part.commands.emplace(part.commands.begin(), point, rounding, priority::kQuantization,
                          "learned_rounding");
  }

  at::Tensor unrounded(Hook& hook, const at::Tensor& tensor) const {
    return parts_.at(&hook)->is_weight ? in_fast_layout(tensor) : tensor;
  }

  at::Tensor rounded(Hook& hook, const at::Tensor& tensor) const {
    const auto rounding = roundings_.find(&hook);
    const at::Tensor moved =
        rounding == roundings_.end() ? at::Tensor() : rounding->second->forward(tensor);
    return unrounded(hook, hook.forward(moved.defined() ? moved : tensor));
  }

  /// The tensors themselves of all that the block's own quantizers know.
  BlockResult state() const {
    BlockResult state;
    for (Hook* hook : own_) {
      const std::string& name = parts_.at(hook)->name;
      for (const auto& tensors : {hook->named_parameters(), hook->named_buffers()}) {
        for (const auto& tensor : tensors) {
          state[name + "/" + tensor.key()] = tensor.value();
        }
      }
      if (const auto rounding = roundings_.find(hook); rounding != roundings_.end()) {
        state[name + "/shift"] = rounding->second->shift();
      }
    }
    return state;
  }

  AlgorithmStatistics::Row settle_block(Progress& progress) {
    for (Hook* hook : own_) {
      // A port that reads several slices of a parameter keeps nearest rounding.
      if (const std::vector<at::Tensor>& weights = parts_.at(hook)->weights; weights.size() == 1) {
        roundings_[hook] = std::make_shared<LearnedRounding>(
            at::zeros(weights[0].sizes(), weights[0].options().dtype(LearnedRounding::kType)));
      }
    }
    BlockResult result = state();
    const at::Tensor snr = result[kSnr] = at::zeros({2}, at::kDouble);
    const auto earlier = finished_ ? finished_->find(block_, result) : std::nullopt;
    if (earlier) {
      assign(result, *earlier);
    } else {
      snr.copy_(at::tensor(improve(progress)));
      if (finished_) {
        finished_->keep(block_, result);
      }
    }
    return {runner_.blocks()[block_].output,
            {{"nearest_snr_db", snr[0].item<double>()}, {kSnr, snr[1].item<double>()}},
            earlier ? "resumed" : ""};
  }

  static void assign(const BlockResult& state, const BlockResult& values) {
    for (const auto& [name, tensor] : state) {
      tensor.copy_(values.at(name));
    }
  }

  /// Optimizes the block, and keeps the outcome if it is better. Returns the signal-to-noise ratios
  /// before and after.
  std::vector<double> improve(Progress& progress) {
    const auto in_float = [this](Hook& hook, const at::Tensor& x) { return unrounded(hook, x); };
    double signal = 0;
    targets_.assign(runner_.batches(), {});
    for (size_t batch = 0; batch < runner_.batches(); ++batch) {
      for (const at::Tensor& output :
           runner_.run(block_, batch, runner_.inputs(exact_, batch), in_float)) {
        signal += output.to(at::kFloat).square().sum().item<double>();
        targets_[batch].push_back(runner_.cache().put(output));
      }
    }
    const double before = noise();
    double after = before;
    if (before > 0 && std::isfinite(before)) {
      BlockResult nearest = state();
      std::ranges::for_each(nearest, [](auto& entry) { entry.second = entry.second.clone(); });
      optimize(static_cast<double>(runner_.batches()) / before, progress);
      after = noise();
      if (!(after < before)) {
        assign(state(), nearest);
        after = before;
      }
    }
    targets_.clear();
    return {decibels(signal, before), decibels(signal, after)};
  }

  double noise() const {
    const auto in_integers = [this](Hook& hook, const at::Tensor& x) { return rounded(hook, x); };
    double sum = 0;
    for (size_t batch = 0; batch < runner_.batches(); ++batch) {
      const Tensors outputs =
          runner_.run(block_, batch, runner_.inputs(rounded_, batch), in_integers);
      sum += squared_error(outputs, targets_[batch]).item<double>();
    }
    return sum;
  }

  Tensors mixed_inputs(size_t batch, Dropper& dropper) const {
    Tensors inputs = runner_.inputs(rounded_, batch);
    const Tensors exact = runner_.inputs(exact_, batch);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is_floating_point() && !inputs[i].equal(exact[i])) {
        inputs[i] = dropper.mix(inputs[i], exact[i]);
      }
    }
    return inputs;
  }

  /// `loss_scale` brings a batch's error near 1.
  void optimize(double loss_scale, Progress& progress) {
    std::map<Hook*, RoundingLearner> weights;
    std::map<Hook*, StepLearner> steps;
    for (Hook* hook : own_) {
      const Part& part = *parts_.at(hook);
      if (roundings_.contains(hook)) {
        weights.try_emplace(hook, *part.fitted.quantizer, part.weights[0]);
      } else if (!part.is_weight) {
        steps.try_emplace(hook, *part.fitted.quantizer);
      }
    }
    // Each block has its own random numbers, so a resumed run draws the same ones.
    std::seed_seq seeds{options_.seed, options_.seed >> 32, static_cast<int64_t>(block_)};
    std::mt19937_64 random(seeds);
    Dropper dropper(options_.drop_probability, random);
    const auto learning = [&](Hook& hook, const at::Tensor& x) {
      if (const auto weight = weights.find(&hook); weight != weights.end()) {
        return weight->second.weight().sizes() == x.sizes() ? weight->second.weight() : x;
      }
      const auto step = steps.find(&hook);
      const at::Tensor result = step != steps.end() ? step->second.round(x) : rounded(hook, x);
      return parts_.at(&hook)->is_weight ? result : dropper.mix(result, x);
    };
    std::vector<size_t> order;
    for (Moment moment{0, options_.iterations}; moment.step < moment.steps; ++moment.step) {
      for (int64_t samples = 0; samples < options_.batch_size; order.pop_back()) {
        if (order.empty()) {
          order.resize(runner_.batches());
          std::iota(order.begin(), order.end(), 0);
          std::ranges::shuffle(order, random);
        }
        const size_t batch = order.back();
        const at::AutoGradMode gradients(true);
        const at::Tensor error = squared_error(
            runner_.run(block_, batch, mixed_inputs(batch, dropper), learning), targets_[batch]);
        if (error.requires_grad()) {
          error.mul(loss_scale).backward();
        }
        samples += std::max<int64_t>(runner_.samples_in(batch), 1);
      }
      std::ranges::for_each(weights, [&](auto& entry) { entry.second.update(moment); });
      std::ranges::for_each(steps, [&](auto& entry) { entry.second.update(moment); });
      progress.set(static_cast<int64_t>(block_) * moment.steps + moment.step,
                   absl::StrCat("block ", block_ + 1, " of ", runner_.blocks().size()));
    }
    for (const auto& [hook, learner] : weights) {
      roundings_.at(hook)->shift().copy_(learner.shift());
    }
    std::ranges::for_each(steps, [](const auto& entry) { entry.second.finish(); });
  }

  const ReconstructionOptions& options_;
  std::map<Hook*, Part*> parts_;
  BlockRunner runner_;
  std::optional<FinishedBlocks> finished_;
  std::map<Hook*, std::shared_ptr<LearnedRounding>> roundings_;
  std::set<Hook*> tuned_;

  size_t block_ = 0;
  /// The quantizers that this block tunes.
  std::vector<Hook*> own_;
  /// Its inputs in the float network, and behind the finished blocks.
  BlockRunner::Stream exact_;
  BlockRunner::Stream rounded_;
  /// Its float outputs for each batch.
  std::vector<std::vector<CachedTensor>> targets_;
};

}  // namespace

std::vector<AlgorithmStatistics::Row> reconstruct(const Network& net, Installation& installation,
                                                  const ReconstructionOptions& options,
                                                  const Data& data) {
  const c10::InferenceMode trainable(false);
  std::vector<AlgorithmStatistics::Row> rows =
      Reconstructor(net, installation, options, data).run();
  // Gradients also reach the quantizers that an earlier block has tuned.
  for (const Part& part : installation.parts) {
    part.fitted.quantizer->zero_grad();
  }
  return rows;
}

}  // namespace netfold::detail
