#include <ATen/ops/zeros.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/controller.h>

namespace netfold {

namespace {
constexpr auto kStageNames = std::to_array<std::string_view>({"uncompressed", "partial", "full"});
}

std::string_view to_string(Stage stage) { return kStageNames.at(static_cast<size_t>(stage)); }

Stage parse_stage(std::string_view name) {
  return static_cast<Stage>(index_of_name(kStageNames, name, "stage", "a stage"));
}

const AlgorithmStatistics& Statistics::operator[](const std::string& algorithm) const {
  std::vector<std::string> names;
  for (const AlgorithmStatistics& each : algorithms) {
    if (each.algorithm == algorithm) {
      return each;
    }
    names.push_back(each.algorithm);
  }
  throw Error("statistics", "the controller has no algorithm \"" + algorithm + "\"." +
                                nearest_names(algorithm, names));
}

std::ostream& operator<<(std::ostream& out, const Statistics& statistics) {
  const auto print = [&](const std::map<std::string, double>& values) {
    for (const auto& [name, value] : values) {
      out << "  " << name << "=" << value;
    }
  };
  for (const AlgorithmStatistics& algorithm : statistics.algorithms) {
    out << algorithm.algorithm << ":";
    print(algorithm.values);
    out << "\n";
    for (const auto& [title, rows] : algorithm.tables) {
      out << (rows.empty() ? "" : "  " + title + ":\n");
      for (const AlgorithmStatistics::Row& row : rows) {
        out << "    " << row.name;
        print(row.values);
        out << (row.note.empty() ? "" : "  ") << row.note << "\n";
      }
    }
  }
  return out;
}

void Controller::Scheduler::step() const { std::ranges::for_each(algorithms_, &Algorithm::step); }

void Controller::Scheduler::epoch_step() const {
  std::ranges::for_each(algorithms_, &Algorithm::epoch_step);
}

Controller::Controller(Algorithms algorithms) { scheduler.algorithms_ = std::move(algorithms); }

at::Tensor Controller::loss() const {
  at::Tensor sum;
  for (const auto& algorithm : algorithms()) {
    if (const at::Tensor term = algorithm->loss(); term.defined()) {
      sum = sum.defined() ? sum.add(term) : term;
    }
  }
  return sum.defined() ? sum : at::zeros({});
}

Statistics Controller::statistics() const {
  Statistics statistics;
  std::ranges::transform(algorithms(), std::back_inserter(statistics.algorithms),
                         &Algorithm::statistics);
  return statistics;
}

Stage Controller::stage() const {
  std::optional<Stage> shared;
  for (const auto& algorithm : algorithms()) {
    const Stage stage = algorithm->stage();
    shared = shared.value_or(stage) == stage ? stage : Stage::kPartial;
  }
  return shared.value_or(Stage::kUncompressed);
}

std::vector<Controller> Controller::children() const {
  std::vector<Controller> children;
  for (const auto& algorithm : algorithms()) {
    children.emplace_back(Algorithms{algorithm});
  }
  return children;
}

}  // namespace netfold
