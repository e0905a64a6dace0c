#include <c10/core/InferenceMode.h>
#include <netfold/compression/distillation/detail/knowledge_distillation.h>
#include <netfold/compression/distillation/detail/teacher.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "knowledge_distillation";

class Distillation : public Algorithm, public Savable {
 public:
  explicit Distillation(std::shared_ptr<Teacher> teacher) : teacher_(std::move(teacher)) {}

  at::Tensor loss() override { return teacher_->term(); }
  Stage stage() const override { return Stage::kFull; }
  AlgorithmStatistics statistics() const override { return {kName}; }
  Saved saved() const override {
    return {kName, {{"config", teacher_->distance().section()}, {"teacher", teacher_}}};
  }

 private:
  std::shared_ptr<Teacher> teacher_;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup) : distance_(setup.section) {}

  std::string name() const override { return kName; }
  /// After the algorithms that change the network, which need not know of the teacher.
  int priority() const override { return priority::kQuantization + 1; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const c10::InferenceMode normal(false);
    const auto tree = draft.modules();
    const std::vector<std::string> transient = draft.model()->transient_weights();
    Weights weights;
    for (const WeightInfo& weight : tree->weights()) {
      if (weight.tensor.defined() && !std::ranges::contains(transient, weight.name)) {
        weights.emplace(weight.name, weight.tensor.detach().clone());
      }
    }
    auto teacher = std::make_shared<Teacher>(distance_, std::move(weights));
    draft.register_insertion_command(
        {InsertionPoint::module_pre(""), teacher, priority::kDefault, "teacher"});
    return std::make_shared<Distillation>(std::move(teacher));
  }

 private:
  Distance distance_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_knowledge_distillation(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_knowledge_distillation(const Restored& saved,
                                                          const Network& /*net*/) {
  return std::make_shared<Distillation>(saved.hook<Teacher>("teacher"));
}

}  // namespace netfold::detail
