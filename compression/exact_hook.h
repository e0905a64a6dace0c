#pragma once

#include <netfold/runtime/hooks/hook.h>

namespace netfold {

/// A pure hook whose state follows the network to other devices but keeps its own dtype.
class ExactHook : public Hook {
 public:
  bool is_pure() const override { return true; }

  void to(at::Device device, at::ScalarType /*dtype*/, bool non_blocking) override {
    Hook::to(device, non_blocking);
  }
  void to(at::ScalarType /*dtype*/, bool /*non_blocking*/) override {}
  void to(at::Device device, bool non_blocking) override { Hook::to(device, non_blocking); }
};

}  // namespace netfold
