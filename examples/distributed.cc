// Two processes calibrate together over Gloo on loopback, each on half the data. Each then checks
// its network against one that saw all of it, and rank 0 that it outlives the death of rank 1.
#define USE_C10D_GLOO
#include <netfold/netfold.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "models/small_resnet.h"

namespace {

bool run_rank(const std::string& meeting_place, int rank) {
  torch::manual_seed(0);  // Every rank starts from the same weights.
  examples::SmallResNet model;
  model->eval();
  const std::vector<torch::Tensor> batches = torch::randn({16, 1, 28, 28}).split(4);
  const std::vector shard{batches[rank], batches[rank + 2]};
  const auto config = netfold::Config::parse(R"({"compression": {"algorithm": "quantization"}})");

  const auto store = c10::make_intrusive<c10d::FileStore>(meeting_place, 2);
  const auto options = c10d::ProcessGroupGloo::Options::create();
  options->devices = {c10d::ProcessGroupGloo::createDeviceForInterface("lo")};
  const auto group = c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, 2, options);
  auto net = netfold::wrap(model, {batches[0]});
  netfold::compress(net, config, shard, *group);

  auto alone = netfold::wrap(model, {batches[0]});
  netfold::compress(alone, config, batches);
  const bool same = net(batches[3]).allclose(alone(batches[3]));
  std::cout << "rank " << rank << (same ? " equals" : " differs from") << " one process"
            << std::endl;
  if (rank == 1) {
    _exit(same ? 0 : 1);
  }
  try {
    auto another = netfold::wrap(model, {batches[0]});
    netfold::compress(another, config, shard, *group);
  } catch (const netfold::Error& error) {
    std::cout << "Without rank 1: " << error.what() << "\n";
    return same;
  }
  return false;
}

}  // namespace

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "netfold-XXXXXX";
  const pid_t child = mkdtemp(folder.data()) != nullptr ? fork() : -1;
  if (child < 0) {
    std::perror("Cannot start rank 1");
    return 1;
  }
  const bool passed = run_rank(folder + "/store", child == 0 ? 1 : 0);
  int status = 0;
  waitpid(child, &status, 0);
  std::filesystem::remove_all(folder);
  return passed && status == 0 ? 0 : 1;
}
