#include <netfold/compression/sparsity/detail/scheduled_sparsity.h>

namespace netfold::detail {
namespace {

const ConfigSection& checked(const ConfigSection& section, ConfigSection::Names params_keys) {
  section.allow(AlgorithmSetup::keys({"initializer"}), SparsitySchedule::keys());
  AlgorithmSetup::initializer(section);
  params_keys.emplace_back("sparsity_level_setting_mode");
  section.child("params").allow(params_keys, SparsitySchedule::params_keys());
  return section;
}

}  // namespace

SparsitySettings::SparsitySettings(const ConfigSection& section,
                                   SparsitySchedule::Kind default_kind,
                                   ConfigSection::Names params_keys, double default_initial)
    : section(checked(section, std::move(params_keys))),
      schedule(section, default_kind, default_initial),
      global(section.child("params").choice("sparsity_level_setting_mode", true,
                                            {{"global", true}, {"local", false}})) {}

ScheduledSparsity::ScheduledSparsity(SparsitySettings settings, MaskedLayers layers)
    : settings_(std::move(settings)),
      layers_(std::move(layers)),
      level_(settings_.schedule.level(0)) {}

void ScheduledSparsity::resume(const Restored& saved) {
  constexpr double kMaxCount = 1e18;
  level_ = saved.number("level", {0, 1});
  epoch_ = saved.integer("epoch", {-1, kMaxCount});
  steps_ = saved.integer("steps", {0, kMaxCount});
  epochs_at_level_ = saved.integer("epochs_at_level", {0, kMaxCount});
}

Saved ScheduledSparsity::saved() const {
  return {name(),
          {{"config", settings_.section},
           layers_.saved(),
           {"level", level_},
           {"epoch", epoch_},
           {"steps", steps_},
           {"epochs_at_level", epochs_at_level_}}};
}

void ScheduledSparsity::move_to(double level) {
  follow(level);
  level_ = level;
}

void ScheduledSparsity::epoch_step() {
  const SparsitySchedule& schedule = settings_.schedule;
  if (schedule.frozen(epoch_ + 1)) {
    freeze();
  } else if (schedule.kind() != SparsitySchedule::Kind::kAdaptive) {
    move_to(schedule.level(epoch_ + 1));
  } else if (epoch_ >= 0) {
    move_to(schedule.adapt(level_, layers_.sparsity(), epochs_at_level_));
  }
  ++epoch_;
  steps_ = 0;
}

void ScheduledSparsity::step() {
  const int64_t epoch = std::max<int64_t>(epoch_, 0);
  if (settings_.schedule.updates_per_step() && !settings_.schedule.frozen(epoch)) {
    move_to(settings_.schedule.level(epoch, steps_));
  }
  begin_step(epoch_, steps_++);
}

Stage ScheduledSparsity::stage() const {
  constexpr double kRounding = 1e-9;
  if (level_ == 0) {
    return Stage::kUncompressed;
  }
  const bool done = std::abs(level_ - settings_.schedule.target()) < kRounding ||
                    settings_.schedule.frozen(epoch_);
  return done ? Stage::kFull : Stage::kPartial;
}

AlgorithmStatistics ScheduledSparsity::statistics() const {
  AlgorithmStatistics statistics = layers_.statistics(name());
  statistics.values.insert({{"level", level_}, {"target", settings_.schedule.target()}});
  return statistics;
}

}  // namespace netfold::detail
