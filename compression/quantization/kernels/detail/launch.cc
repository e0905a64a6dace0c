#include <netfold/compression/quantization/kernels/detail/launch.h>

#include <array>
#include <atomic>

namespace netfold::detail {
namespace {

std::array<std::atomic<Launcher>, c10::COMPILE_TIME_MAX_DEVICE_TYPES> launchers;

}  // namespace

Launcher launcher_for(c10::DeviceType type) { return launchers[static_cast<size_t>(type)]; }

void set_launcher(c10::DeviceType type, Launcher launcher) {
  launchers[static_cast<size_t>(type)] = launcher;
}

}  // namespace netfold::detail
