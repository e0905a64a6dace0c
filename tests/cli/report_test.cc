#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/compression/layer_error.h>
#include <netfold/netfold.h>
#include <torch/torch.h>

#include <fstream>

namespace netfold {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Recurrent : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x) {
    for (int pass = 0; pass < 3; ++pass) {
      x = cell(x).tanh_();
    }
    return x;
  }

  torch::nn::Linear cell = register_module("cell", torch::nn::Linear(4, 4));
};

std::string product_in(const Network& net) {
  const Graph graph = net.graph();
  return std::ranges::find(graph.nodes(), Metatype::kLinear, &Node::metatype)->address;
}

TEST(LayerErrors, SumsOverThePassesOfALoop) {
  const auto model = std::make_shared<Recurrent>();
  const torch::Tensor x = torch::randn({2, 4});
  auto net = wrap(model, {x});
  net.register_insertion_command({InsertionPoint::operator_post(product_in(net)),
                                  [](const torch::Tensor& y) { return y * 1.1; }});
  net.commit();

  double signal = 0;
  double noise = 0;
  torch::Tensor exact = x;
  torch::Tensor hooked = x;
  for (int pass = 0; pass < 3; ++pass) {
    exact = model->cell(exact);
    hooked = model->cell(hooked) * 1.1;
    signal += exact.square().sum().item<double>();
    noise += (hooked - exact).square().sum().item<double>();
    exact = exact.tanh();
    hooked = hooked.tanh();
  }
  const std::vector<LayerError> layers = layer_errors(net);
  ASSERT_EQ(layers.size(), 1);
  EXPECT_NEAR(layers[0].snr_db.value(), 10 * std::log10(signal / noise), 1e-3);
  EXPECT_EQ(layers[0].weight_bits, std::nullopt);
  EXPECT_EQ(net.hooks().list().size(), 1);
}

TEST(LayerErrors, HasNoFigureForOutputsThatAreNotFinite) {
  auto net = wrap(std::make_shared<Recurrent>(), {torch::randn({2, 4})});
  net.register_insertion_command(
      {InsertionPoint::weight("cell.weight"), [](const torch::Tensor& w) { return w / 0; }});
  net.commit();
  EXPECT_EQ(layer_errors(net).at(0).snr_db, std::nullopt);
}

TEST(Report, WritesAPageOrSaysWhyNot) {
  const auto net = wrap(std::make_shared<Recurrent>(), {torch::randn({2, 4})});
  const auto path = std::filesystem::temp_directory_path() /
                    ("netfold-report-" + std::to_string(getpid()) + ".html");
  try {
    net.report(path);
  } catch (const Error& error) {
    ASSERT_THAT(error.what(), HasSubstr("without Graphviz"));
    ASSERT_FALSE(std::filesystem::exists(path));
    GTEST_SKIP() << error.what();
  }
  std::stringstream page;
  page << std::ifstream(path).rdbuf();
  std::filesystem::remove(path);
  EXPECT_THAT(page.str(), HasSubstr(R"("model":"Recurrent")"));
  EXPECT_THAT(page.str(), HasSubstr("loop, 3 calls"));
  EXPECT_THAT([&] { net.report(path / "absent"); },
              ThrowsMessage<Error>(HasSubstr("Cannot write")));
}

}  // namespace
}  // namespace netfold
