#include <c10/core/InferenceMode.h>
#include <netfold/compression/weight_compression/detail/calibration.h>
#include <netfold/compression/weight_compression/detail/methods.h>
#include <netfold/compression/weight_compression/detail/packed_weight.h>
#include <netfold/compression/weight_compression/detail/weight_compression.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "weight_compression";

struct Packed {
  std::string name;
  std::shared_ptr<PackedWeight> hook;
  std::string method;
  double snr_db = 0;
};

class WeightCompression : public Algorithm, public Savable {
 public:
  WeightCompression(ConfigSection section, std::vector<Packed> packed,
                    std::vector<AlgorithmStatistics::Row> in_float)
      : section_(std::move(section)), packed_(std::move(packed)), in_float_(std::move(in_float)) {}

  Stage stage() const override { return Stage::kFull; }

  AlgorithmStatistics statistics() const override {
    std::vector<AlgorithmStatistics::Row> rows;
    double weights = 0;
    double total = 0;
    for (const auto& [name, hook, method, snr_db] : packed_) {
      const PackedMatrix& matrix = hook->matrix();
      double bytes = 0;
      for (const at::Tensor& buffer : hook->buffers()) {
        bytes += static_cast<double>(buffer.nbytes());
      }
      rows.push_back({name,
                      {{"bits", matrix.bits},
                       {"group_size", matrix.group_size},
                       {"bytes", bytes},
                       {"snr_db", snr_db}},
                      method});
      weights += static_cast<double>(matrix.rows() * matrix.columns);
      total += bytes;
    }
    return {kName,
            {{"packed_matrices", packed_.size()},
             {"packed_bytes", total},
             {"bits_per_weight", weights > 0 ? 8 * total / weights : 0}},
            {{"weights", std::move(rows)}, {"float", in_float_}}};
  }

  Saved saved() const override {
    std::vector<Fields> packed;
    for (const auto& [name, hook, method, snr_db] : packed_) {
      packed.push_back({{"name", name}, {"hook", hook}, {"method", method}, {"snr_db", snr_db}});
    }
    return {kName, {{"config", section_}, {"packed", packed}, {"float", in_float_}}};
  }

 private:
  ConfigSection section_;
  std::vector<Packed> packed_;
  std::vector<AlgorithmStatistics::Row> in_float_;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup) : settings_(setup), data_(setup.data) {}

  std::string name() const override { return kName; }
  /// It packs what all other algorithms leave of a weight.
  int priority() const override { return priority::kQuantization + 1; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const c10::InferenceMode trainable(false);
    const at::NoGradGuard no_grad;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    PackingTargets targets = find_packing_targets(draft, settings_);
    std::vector<Packed> packed = pack(draft, targets.packed);
    const Graph graph = draft.graph();
    for (size_t i = 0; i < packed.size(); ++i) {
      for (const auto& [node, port] : targets.packed[i].readers) {
        draft.register_insertion_command({InsertionPoint::operator_pre(graph[node].address, port),
                                          packed[i].hook, priority(), PackedWeight::kType});
      }
    }
    return std::make_shared<WeightCompression>(settings_.section, std::move(packed),
                                               std::move(targets.in_float));
  }

 private:
  bool is_calibrated(const PackingTarget& target) const {
    return settings_.method != PackingMethod::kNearest && !target.inputs.empty() &&
           !(target.is_vocabulary && target.format.bits == 8);
  }

  /// In the order of `targets`.
  std::vector<Packed> pack(const Network& net, const std::vector<PackingTarget>& targets) const {
    std::vector<Packed> packed(targets.size());
    const auto round = [&](const PackingTarget& target, const RoundingPlan& plan,
                           std::string_view method) {
      RoundedMatrix rounded = round_matrix(target.matrix, target.format, plan);
      packed[&target - targets.data()] = {target.name,
                                          std::make_shared<PackedWeight>(std::move(rounded.packed)),
                                          std::string(method), rounded.snr_db};
    };
    std::vector<const PackingTarget*> calibrated;
    for (const PackingTarget& target : targets) {
      if (is_calibrated(target)) {
        calibrated.push_back(&target);
      }
    }
    const auto fit = [&](const PackingTarget& target, const InputMoments& moments) {
      round(target,
            settings_.method == PackingMethod::kAwq
                ? plan_awq(target.matrix, target.format, moments)
                : plan_gptq(target.matrix, target.format, moments, settings_.damping),
            to_string(settings_.method));
    };
    if (!calibrated.empty()) {
      gather_moments(net, calibrated, settings_, data_, fit);
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      if (const PackingTarget& target = targets[i]; !packed[i].hook) {
        round(
            target, target.is_vocabulary ? plan_vocabulary(target.matrix) : RoundingPlan(),
            is_calibrated(target) ? "nearest, since no calibration sample reached it" : "nearest");
      }
    }
    return packed;
  }

  PackingSettings settings_;
  Data data_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_weight_compression(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_weight_compression(const Restored& saved,
                                                      const Network& /*net*/) {
  std::vector<Packed> packed;
  for (const Restored& each : saved.children("packed")) {
    packed.push_back({each.string("name"), each.hook<PackedWeight>("hook"), each.string("method"),
                      each.number("snr_db")});
  }
  return std::make_shared<WeightCompression>(saved.config("config"), std::move(packed),
                                             saved.rows("float"));
}

}  // namespace netfold::detail
