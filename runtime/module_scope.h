#pragma once

#include <torch/nn/module.h>

#include <source_location>

namespace netfold {

/// Announces a call of a torch::nn module, which makes its operators' scopes exact and lets it take
/// module hooks. Put it first in `forward`: `netfold::ModuleScope scope(*this);`. With no context
/// active it does nothing.
class ModuleScope {
 public:
  explicit ModuleScope(const torch::nn::Module& module);
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope();

 private:
  bool entered_;
};

/// Marks one pass of a loop, so that all passes are the same nodes. Put it first in the loop's
/// body. A loop is known by its file's name and its line, or by `name`, which keeps checkpoints
/// valid when the code moves.
class IterationScope {
 public:
  explicit IterationScope(std::string_view name);
  explicit IterationScope(std::source_location loop = std::source_location::current());
  IterationScope(const IterationScope&) = delete;
  IterationScope& operator=(const IterationScope&) = delete;
  ~IterationScope();

 private:
  IterationScope(std::string_view name, uint32_t line);

  bool entered_;
};

}  // namespace netfold
