#pragma once

#include <netfold/graph/error.h>
#include <netfold/runtime/wrap.h>
#include <torch/torch.h>

#include <filesystem>
#include <nlohmann/json.hpp>

/// What the targets that use LibTorch share.
namespace netfold::fuzz {

/// A convolution with batch norm and a residual sum, pooling, a reshape, a loop and a classifier.
struct Sample : torch::nn::Module {
  Sample();
  torch::Tensor forward(const torch::Tensor& x);

  torch::nn::Conv2d stem{nullptr};
  torch::nn::Conv2d conv{nullptr};
  torch::nn::BatchNorm2d norm{nullptr};
  torch::nn::Linear cell{nullptr};
  torch::nn::Linear head{nullptr};
};

torch::Tensor sample_input();

/// A new Sample in eval mode, wrapped.
ModuleNetwork<Sample> sample_network();

/// Valid configurations that between them use most keys of each algorithm.
std::vector<std::string> sample_configs();

/// Runs a compressed network in both modes, with its schedules, loss, statistics and cost.
void exercise(const ModuleNetwork<Sample>& net, const Controller& controller);

/// A file of this process, which is removed when it exits.
const std::filesystem::path& scratch_file();
const std::filesystem::path& scratch_file_with(std::string_view bytes);
std::string scratch_bytes();

/// `tensor` itself if it is as `description` says, and otherwise ones of that "dtype" and "shape".
/// A description that is malformed or asks for much memory is passed over.
torch::Tensor as_described(const torch::Tensor& tensor, const nlohmann::json& description);

/// Runs what a file held. A file can be valid in every part and still not fit together, which
/// LibTorch's operators then report.
template <typename Step>
void run_loaded(const Step& step) {
  try {
    step();
  } catch (const c10::Error& error) {
    throw Error("fuzz", error.what_without_backtrace());
  }
}

}  // namespace netfold::fuzz
