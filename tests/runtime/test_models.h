#pragma once

#include <gmock/gmock.h>
#include <netfold/runtime/module_scope.h>
#include <netfold/runtime/wrap.h>
#include <torch/torch.h>

#include <atomic>

namespace netfold::test {

using torch::Tensor;
using Function = std::function<Tensor(const Tensor&)>;
using Point = InsertionPoint;

/// A module whose class name, children and forward each test supplies.
struct Net : torch::nn::Module {
  Net(const std::string& class_name, bool announces) : Module(class_name), announces(announces) {}

  Tensor forward(const Tensor& x) {
    if (!announces) {
      return body(x);
    }
    const ModuleScope scope(*this);
    return body(x);
  }

  torch::nn::Linear linear(const std::string& field, int64_t in = 4, int64_t out = 4) {
    return register_module(field, torch::nn::Linear(in, out));
  }

  bool announces;
  Function body;
};

using Wrapped = ModuleNetwork<Net>;

/// A module with no netfold code in it.
inline std::shared_ptr<Net> plain(Function body = {}, const std::string& class_name = "Net") {
  auto net = std::make_shared<Net>(class_name, false);
  net->body = std::move(body);
  return net;
}

/// A module that opens a ModuleScope.
inline std::shared_ptr<Net> scoped(const std::string& class_name, Function body = {}) {
  auto net = plain(std::move(body), class_name);
  net->announces = true;
  return net;
}

/// b(relu(a(x))) on four features.
inline std::shared_ptr<Net> two_layers() {
  auto net = plain();
  net->body = [a = net->linear("a"), b = net->linear("b")](const Tensor& x) mutable {
    return b(a(x).relu());
  };
  return net;
}

inline Tensor weight(const std::shared_ptr<Net>& model, const std::string& key) {
  return model->named_parameters()[key];
}

/// Not linear, so that running it twice, or on another tensor, shows in values and gradients.
inline Tensor bend(const Tensor& x) { return x.sin() * 2 + 0.25; }

inline void install(Network& net, const Point& point, Function hook) {
  net.register_insertion_command({point, std::move(hook)});
  net.commit();
}

/// Installs a hook that only counts its calls.
inline std::shared_ptr<std::atomic<int>> count_calls(Network& net, const Point& point) {
  auto calls = std::make_shared<std::atomic<int>>(0);
  net.register_insertion_command({point, [calls](const Tensor&) { ++*calls; }});
  net.commit();
  return calls;
}

inline std::vector<std::string> addresses(const Graph& graph) {
  std::vector<std::string> all;
  for (const Node& node : graph.nodes()) {
    all.push_back(node.address);
  }
  return all;
}

inline testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (actual.defined() == expected.defined() && (!actual.defined() || actual.equal(expected))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got\n" << actual << "\nexpected\n" << expected;
}

/// The output, then the gradients of the input and of each of the model's parameters.
inline std::vector<Tensor> outcome(const Function& run, const Net& model, const Tensor& x) {
  std::vector<Tensor> leaves = model.parameters();
  leaves.insert(leaves.begin(), x.clone().requires_grad_());
  const Tensor y = run(leaves[0]);
  std::vector<Tensor> results =
      torch::autograd::grad({y.square().sum()}, leaves, {}, false, false, /*allow_unused=*/true);
  results.insert(results.begin(), y);
  return results;
}

/// Compares values and gradients with `by_hand`, which uses the same parameters.
inline void expect_like(const Wrapped& net, const Function& by_hand,
                        const Tensor& x = torch::randn({3, 4})) {
  const auto actual = outcome(net, *net.module(), x);
  const auto expected = outcome(by_hand, *net.module(), x);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(same(actual[i], expected[i])) << (i == 0 ? "output " : "gradient ") << i;
  }
}

/// Matches a function that throws an Error whose message holds all of `parts`.
template <typename Thrown = Error, typename... Parts>
auto fails_with(Parts... parts) {
  return testing::ThrowsMessage<Thrown>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace netfold::test
