#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

namespace netfold {

class Network;

enum class Stage : uint8_t { kUncompressed, kPartial, kFull };

/// "uncompressed", "partial" or "full".
std::string_view to_string(Stage stage);
Stage parse_stage(std::string_view name);

/// What one algorithm reports.
struct AlgorithmStatistics {
  struct Row {
    /// A node's address or a weight's key.
    std::string name;
    std::map<std::string, double> values;
    std::string note;
  };

  std::string algorithm;
  std::map<std::string, double> values;
  std::map<std::string, std::vector<Row>> tables;
};

struct Statistics {
  std::vector<AlgorithmStatistics> algorithms;

  /// The first with this name. Throws an Error if there is none.
  const AlgorithmStatistics& operator[](const std::string& algorithm) const;
};

std::ostream& operator<<(std::ostream& out, const Statistics& statistics);

/// The running side of one algorithm. Override what it needs.
class Algorithm {
 public:
  Algorithm() = default;
  Algorithm(const Algorithm&) = delete;
  Algorithm& operator=(const Algorithm&) = delete;
  virtual ~Algorithm() = default;

  virtual AlgorithmStatistics statistics() const = 0;
  virtual Stage stage() const = 0;
  /// Its term of the training loss; undefined if it has none.
  virtual at::Tensor loss() { return {}; }
  /// Called before each batch, and before each epoch.
  virtual void step() {}
  virtual void epoch_step() {}
};

/// Sets one algorithm up when a network commits.
class AlgorithmBuilder {
 public:
  AlgorithmBuilder() = default;
  AlgorithmBuilder(const AlgorithmBuilder&) = delete;
  AlgorithmBuilder& operator=(const AlgorithmBuilder&) = delete;
  virtual ~AlgorithmBuilder() = default;

  virtual std::string name() const = 0;
  /// Builders run in the order of their hooks' priorities, so each sees the earlier ones' effect.
  virtual int priority() const = 0;
  /// Registers its commands on `draft`, a fork of the network that takes its place only if the
  /// whole commit succeeds. The result must not keep `draft`.
  virtual std::shared_ptr<Algorithm> build(Network& draft) = 0;
};

/// Steers the algorithms of one commit: none, one or several. A cheap handle.
class Controller {
 public:
  using Algorithms = std::vector<std::shared_ptr<Algorithm>>;

  class Scheduler {
   public:
    /// Call it before each batch.
    void step() const;
    /// Call it before each epoch, the first included.
    void epoch_step() const;

   private:
    friend class Controller;
    Algorithms algorithms_;
  };

  explicit Controller(Algorithms algorithms = {});

  /// The sum of the algorithms' terms; a zero if they have none.
  at::Tensor loss() const;
  Statistics statistics() const;
  /// The stage that all its algorithms share; kPartial if they differ.
  Stage stage() const;

  const Algorithms& algorithms() const { return scheduler.algorithms_; }
  /// A controller for each algorithm alone.
  std::vector<Controller> children() const;

  Scheduler scheduler;
};

}  // namespace netfold
