#pragma once

#include <netfold/compression/pruning/detail/disjoint_sets.h>

#include <functional>
#include <limits>
#include <span>

namespace netfold::detail {

/// Works out which channels must go together, from statements about axes.
///
/// Axes that are the same are joined whole, which is all that most operators need. Only the others
/// get a label for each channel. Reshapes come last, because which axis of a reshape carries the
/// channels depends on what the rest of the model leaves free.
class AxisSolver {
 public:
  using Id = int32_t;
  using Label = int32_t;
  /// Why something stays whole. Of several causes, the least is kept.
  using Cause = int32_t;
  /// Those from here on are less telling than those below, which name an operator without a rule.
  static constexpr Cause kOrdinary = 1 << 30;
  static constexpr Cause kFree = std::numeric_limits<Cause>::max();

  Id add(int64_t size);
  int64_t size(Id axis) const { return axes_[axis].size; }
  /// The same number for all axes that are the same.
  Id find(Id axis) { return classes_.find(axis); }

  void same(Id a, Id b);
  void link(Id from, Id to, std::function<int64_t(int64_t)> position);
  /// `cause` is for the axes that cannot carry the channels.
  void reshape(std::span<const Id> from, std::span<const Id> to, Cause cause);
  void keep_whole(Id axis, Cause cause);
  /// A layer makes the axis's channels.
  void made(Id axis) { made_.push_back(axis); }

  /// Call it once, after all statements.
  void solve();

  /// One for each channel; those that go together have the same. Empty if the axis has no channel
  /// that a layer makes.
  std::vector<Label> labels(Id axis);
  size_t label_count() const { return sets_.size(); }
  bool is_made(Label label) const { return labels_[label].made; }
  Cause cause(Label label) const { return labels_[label].cause; }

 private:
  struct AxisState {
    int64_t size = 0;
    Cause cause = kFree;
    /// The first of `size` consecutive labels, or -1.
    Label first = -1;
  };
  struct LabelState {
    Cause cause = kFree;
    bool made = false;
  };
  struct Link {
    Id from;
    Id to;
    std::function<int64_t(int64_t)> position;
  };
  /// The shortest runs of axes that hold the same elements before and after a reshape.
  struct Segment {
    std::vector<Id> from;
    std::vector<Id> to;
    Cause cause;
  };

  Label first_label(Id axis);
  void join(Label a, Label b);
  /// kFree if any of its channels may still go.
  Cause closed(Id axis);
  void spread(const Segment& segment);
  void choose(const Segment& segment);
  /// The labels that meet if the two axes of the segment carry the channels.
  std::vector<std::pair<Label, Label>> pairs(const Segment& segment, size_t from, size_t to);
  std::pair<int64_t, int64_t> freedom(const std::vector<std::pair<Label, Label>>& pairs);

  DisjointSets classes_;
  std::vector<AxisState> axes_;
  DisjointSets sets_;
  std::vector<LabelState> labels_;
  std::vector<Id> made_;
  std::vector<Link> links_;
  std::vector<Segment> segments_;
};

}  // namespace netfold::detail
