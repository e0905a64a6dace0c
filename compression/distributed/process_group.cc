#include <netfold/compression/distributed/process_group.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace netfold {
namespace {

/// Every rank's `own`, which has the same shape on all, on the CPU.
template <typename Group>
std::vector<at::Tensor> gather_tensors(Group& group, const at::Tensor& own, at::Device device) {
  std::vector<at::Tensor> inputs{own.to(device)};
  std::vector<std::vector<at::Tensor>> outputs(1);
  for (int rank = 0; rank < group.getSize(); ++rank) {
    outputs[0].push_back(at::empty_like(inputs[0]));
  }
  group.allgather(outputs, inputs)->wait();
  for (at::Tensor& output : outputs[0]) {
    output = output.cpu();
  }
  return outputs[0];
}

/// `type` is that of the devices whose tensors the group carries.
template <typename Group>
ProcessGroup::AllGather all_gather_of(Group& group, at::DeviceType type) {
  const at::Device device = type == at::kCPU ? type : group.getBoundDeviceId().value_or(type);
  return [&group, device](const std::string& bytes) {
    const std::vector<at::Tensor> lengths =
        gather_tensors(group, at::full({1}, std::ssize(bytes), at::kLong), device);
    const at::Tensor padded = at::zeros({at::cat(lengths).max().item<int64_t>()}, at::kByte);
    std::ranges::copy(bytes, static_cast<char*>(padded.mutable_data_ptr()));
    std::vector<std::string> all;
    for (const at::Tensor& each : gather_tensors(group, padded, device)) {
      all.emplace_back(static_cast<const char*>(each.const_data_ptr()),
                       lengths[all.size()].item<int64_t>());
    }
    return all;
  };
}

at::DeviceType device_type_of(const c10d::Backend& backend) {
  const std::string name = backend.getBackendName();
  if (name == "nccl") {
    return at::kCUDA;
  }
  return name == "xccl" ? at::kXPU : at::kCPU;
}

at::DeviceType device_type_of(const c10d::ProcessGroup& group) {
  const std::vector<at::Device> devices = group.getDeviceTypes();
  return devices.empty() || std::ranges::any_of(devices, &at::Device::is_cpu) ? at::kCPU
                                                                              : devices[0].type();
}

}  // namespace

ProcessGroup::ProcessGroup(c10d::Backend& backend)
    : ProcessGroup(backend.getRank(), backend.getSize(),
                   all_gather_of(backend, device_type_of(backend))) {}

ProcessGroup::ProcessGroup(c10d::ProcessGroup& group)
    : ProcessGroup(group.getRank(), group.getSize(), all_gather_of(group, device_type_of(group))) {}

ProcessGroup::ProcessGroup(int rank, int size, AllGather all_gather)
    : rank_(rank), size_(size), all_gather_(std::move(all_gather)) {
  if (rank < 0 || rank >= size) {
    throw Error("ProcessGroup", c10::str("there is no rank ", rank, " in a group of ", size, "."));
  }
  if (!all_gather_) {
    throw Error("ProcessGroup", "all_gather is null.");
  }
}

std::vector<std::string> ProcessGroup::all_gather(const std::string& bytes) const {
  std::vector<std::string> all = all_gather_ ? all_gather_(bytes) : std::vector{bytes};
  if (std::ssize(all) != size_) {
    throw Error("ProcessGroup",
                c10::str("all_gather returned ", all.size(), " messages for ", size_, " ranks."));
  }
  return all;
}

}  // namespace netfold
