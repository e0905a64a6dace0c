#include "python_algorithm.h"

namespace netfold::python {
namespace {

class PythonAlgorithm : public Algorithm {
 public:
  PythonAlgorithm(std::string name, py::object algorithm)
      : name_(std::move(name)), algorithm_(std::move(algorithm)) {}

  AlgorithmStatistics statistics() const override {
    return {name_, call<std::map<std::string, double>>("statistics")};
  }
  Stage stage() const override { return parse_stage(call<std::string>("stage")); }
  at::Tensor loss() override {
    return call<std::optional<at::Tensor>>("loss").value_or(at::Tensor());
  }
  void step() override { call<void>("step"); }
  void epoch_step() override { call<void>("epoch_step"); }

  const py::object& object() const { return *algorithm_; }

 private:
  template <typename Result>
  Result call(const char* method) const {
    const py::gil_scoped_acquire gil;
    return algorithm_->attr(method)().template cast<Result>();
  }

  std::string name_;
  Object algorithm_;
};

class PythonBuilder : public AlgorithmBuilder {
 public:
  PythonBuilder(py::object builder, py::object present)
      : name_(builder.attr("name").cast<std::string>()),
        priority_(builder.attr("priority").cast<int>()),
        builder_(std::move(builder)),
        present_(std::move(present)) {}

  std::string name() const override { return name_; }
  int priority() const override { return priority_; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const py::gil_scoped_acquire gil;
    py::object algorithm = builder_->attr("build")((*present_)(Network(draft)));
    return algorithm.is_none() ? nullptr
                               : std::make_shared<PythonAlgorithm>(name_, std::move(algorithm));
  }

 private:
  std::string name_;
  int priority_;
  Object builder_;
  Object present_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> python_builder(py::object builder, py::object present) {
  return std::make_shared<PythonBuilder>(std::move(builder), std::move(present));
}

py::handle held_by(const Algorithm& algorithm) {
  const auto* python = dynamic_cast<const PythonAlgorithm*>(&algorithm);
  return python != nullptr ? py::handle(python->object()) : py::handle();
}

}  // namespace netfold::python
