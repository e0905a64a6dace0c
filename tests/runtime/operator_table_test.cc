#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/operator_table.h>
#include <torch/library.h>

#include <map>
#include <set>

namespace netfold {
namespace {

using Ints = std::vector<int64_t>;
using Tensors = std::vector<at::Tensor>;
using Values = std::vector<c10::IValue>;
const c10::IValue kNone;

at::Tensor ones(const Ints& sizes) { return at::ones(sizes); }
at::Tensor meta(const Ints& sizes) { return at::empty(sizes, at::kMeta); }
at::Tensor indices(const Ints& sizes) { return at::zeros(sizes, at::kLong); }

/// `name` is "add.Tensor" for an ATen operator, and has its namespace for any other.
c10::OperatorHandle find(const std::string& name) {
  const std::string full = name.contains("::") ? name : "aten::" + name;
  const size_t dot = full.find('.');
  const std::string overload = dot == std::string::npos ? "" : full.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(full.substr(0, dot).c_str(),
                                                        overload.c_str());
}

const OperatorInfo& info_of(const std::string& name) { return operator_info(find(name).schema()); }

/// Runs an operator boxed, with defaults for the arguments left out, and asks the table about it.
class Call {
 public:
  Call(const std::string& name, Values arguments)
      : handle_(find(name)), arguments_(std::move(arguments)) {
    handle_.schema().checkAndNormalizeInputs(arguments_);
    results_ = arguments_;
    handle_.callBoxed(results_);
  }

  /// For a call that LibTorch alone cannot run on this device.
  Call(const std::string& name, Values arguments, const at::Tensor& result)
      : handle_(find(name)), arguments_(std::move(arguments)), results_{result} {
    handle_.schema().checkAndNormalizeInputs(arguments_);
  }

  Work work() const { return info().work(call()); }
  int64_t macs() const { return work().macs; }
  int64_t flops() const { return work().pointwise_flops; }
  Metatype type() const { return info().subtype ? info().subtype(call()) : info().metatype; }

  std::optional<int64_t> axis(const std::string& argument, size_t element = 0) const {
    for (const Operand& operand : info().operands) {
      if (operand.argument == argument) {
        return operand.channel_axis(call(), element);
      }
    }
    throw std::out_of_range(argument + " is no operand");
  }

 private:
  const OperatorInfo& info() const { return operator_info(handle_.schema()); }
  OperatorCall call() const { return {handle_.schema(), arguments_, results_}; }

  c10::OperatorHandle handle_;
  Values arguments_;
  Values results_;
};

TORCH_LIBRARY(table_test, library) {
  library.def("opaque(Tensor x) -> Tensor");
  library.def("extended(Tensor x) -> Tensor");
  library.def("window(Tensor(a) x) -> Tensor(a)");
  library.def("overwrite_(Tensor(a!) x) -> Tensor(a!)");
  library.def("make(int n) -> Tensor");
  library.def("gather_all(Tensor?[] xs) -> Tensor");
}

TORCH_LIBRARY_FRAGMENT(torchvision, library) {
  library.def("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor");
  library.def(
      "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor");
  library.def(
      "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
      "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor");
}

TEST(OperatorTable, OverloadsAndInPlaceFormsShareAName) {
  const auto name = [](const char* op) { return operator_name(find(op).schema()); };
  EXPECT_EQ(name("add_.Tensor"), "add");
  EXPECT_EQ(name("add.out"), "add");
  EXPECT_EQ(name("__iand__.Tensor"), "__and__");
  EXPECT_EQ(name("__and__.Tensor"), "__and__");
  EXPECT_EQ(name("_convolution"), "_convolution");
  EXPECT_EQ(name("torchvision::nms"), "torchvision::nms");
  EXPECT_EQ(name("table_test::overwrite_"), "table_test::overwrite");
}

TEST(OperatorTable, EveryEntryNamesARealOperatorAndItsTensorArguments) {
  std::map<std::string, std::set<std::string>> tensor_arguments;
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (const auto handle = c10::Dispatcher::singleton().findSchema(name)) {
      auto& known = tensor_arguments[operator_name(handle->schema())];
      for (const auto& argument : handle->schema().arguments()) {
        if (argument.type()->str().starts_with("Tensor")) {
          known.insert(argument.name());
        }
      }
    }
  }
  for (const auto& [name, info] : detail::builtin_operators()) {
    SCOPED_TRACE(name);
    EXPECT_TRUE(info.work);
    EXPECT_TRUE(tensor_arguments.contains(name) || name.starts_with("torchvision::"));
    for (const Operand& operand : info.operands) {
      EXPECT_TRUE(tensor_arguments[name].contains(operand.argument)) << operand.argument;
    }
    for (const std::string& argument : info.metadata_arguments) {
      EXPECT_TRUE(tensor_arguments[name].contains(argument)) << argument;
    }
  }
}

TEST(OperatorTable, InfersOnlyWhatASchemaProves) {
  EXPECT_EQ(info_of("table_test::window").metatype, Metatype::kView);
  EXPECT_EQ(info_of("table_test::make").metatype, Metatype::kFactory);
  EXPECT_EQ(info_of("permute_copy").metatype, Metatype::kMove);
  EXPECT_EQ(Call("erf", {ones({2, 3})}).type(), Metatype::kPointwise);
  EXPECT_EQ(Call("erf_", {ones({2, 3})}).flops(), 6);
  for (const char* name : {"table_test::opaque", "table_test::overwrite_", "table_test::gather_all",
                           "linalg_svd", "_native_multi_head_attention"}) {
    EXPECT_EQ(info_of(name).metatype, Metatype::kUnknown) << name;
    EXPECT_FALSE(info_of(name).work) << name;
  }
}

TEST(OperatorTable, ReplacingAnEntryKeepsTheOldOneAlive) {
  const uint64_t version = operator_table_version();
  register_operator("table_test::extended", {.metatype = Metatype::kActivation});
  const OperatorInfo& first = info_of("table_test::extended");
  register_operator("table_test::extended", {.metatype = Metatype::kPool});
  EXPECT_EQ(first.metatype, Metatype::kActivation);
  EXPECT_EQ(info_of("table_test::extended").metatype, Metatype::kPool);
  EXPECT_EQ(operator_table_version(), version + 2);
  for (const char* name : {"", "aten::add", "add_", "add.Tensor"}) {
    EXPECT_THROW(register_operator(name, {}), Error) << name;
  }
}

TEST(OperatorTable, Convolutions) {
  const Call stem("conv2d",
                  {meta({1, 3, 224, 224}), meta({64, 3, 7, 7}), kNone, Ints{2, 2}, Ints{3, 3}},
                  meta({1, 64, 112, 112}));
  EXPECT_EQ(stem.work(), (Work{118'013'952, 0}));
  EXPECT_EQ(stem.type(), Metatype::kConvolution);
  EXPECT_EQ(stem.axis("weight"), 0);

  const auto grouped = [](const Ints& input, int64_t groups) {
    return Call("conv1d", {ones(input), ones({8, 4 / groups, 3}), ones({8}), Ints{1}, Ints{0},
                           Ints{1}, groups});
  };
  EXPECT_EQ(grouped({1, 4, 7}, 2).work(), (Work{8 * 5 * 2 * 3, 8 * 5}));
  EXPECT_EQ(grouped({1, 4, 7}, 2).type(), Metatype::kGroupedConvolution);
  EXPECT_EQ(grouped({1, 4, 7}, 4).type(), Metatype::kDepthwiseConvolution);
  EXPECT_EQ(grouped({4, 7}, 1).type(), Metatype::kConvolution);
  EXPECT_EQ(Call("conv2d", {ones({1, 1, 3, 3}), ones({4, 1, 3, 3})}).type(),
            Metatype::kConvolution);
  EXPECT_EQ(Call("conv_tbc", {ones({5, 2, 3}), ones({2, 3, 4}), ones({4})}).macs(), 4 * 2 * 4 * 6);
}

TEST(OperatorTable, TransposedConvolutionsInBothSpellings) {
  const at::Tensor input = ones({1, 32, 1, 1});
  const at::Tensor weight = ones({32, 1, 3, 3});
  for (const Call& call : {Call("conv_transpose2d.input", {input, weight}),
                           Call("convolution", {input, weight, kNone, Ints{1, 1}, Ints{0, 0},
                                                Ints{1, 1}, true, Ints{0, 0}, 1})}) {
    EXPECT_EQ(call.macs(), 288);
    EXPECT_EQ(call.type(), Metatype::kTransposedConvolution);
    EXPECT_EQ(call.axis("weight"), 1);
  }
}

TEST(OperatorTable, SpellingsOfALinearLayerAgree) {
  const Call linear("linear", {ones({2, 3}), ones({5, 3}), ones({5})});
  const Call addmm("addmm", {ones({5}), ones({2, 3}), ones({3, 5})});
  EXPECT_EQ(linear.work(), (Work{30, 10}));
  EXPECT_EQ(addmm.work(), linear.work());
  EXPECT_EQ(linear.axis("weight"), 0);
  EXPECT_EQ(addmm.axis("mat2"), 1);
  EXPECT_EQ(addmm.axis("mat1"), 0);
  EXPECT_EQ(Call("linear", {ones({0, 3}), ones({5, 3})}).work(), Work{});
}

TEST(OperatorTable, Products) {
  const Call broadcast("matmul", {ones({7, 1, 2, 3}), ones({4, 3, 5})});
  EXPECT_EQ(broadcast.macs(), 7 * 4 * 2 * 3 * 5);
  EXPECT_EQ(broadcast.axis("other"), 2);
  EXPECT_EQ(broadcast.axis("self"), 2);
  const Call mv("mv", {ones({4, 3}), ones({3})});
  EXPECT_EQ(mv.macs(), 12);
  EXPECT_EQ(mv.axis("self"), 0);
  EXPECT_EQ(mv.axis("vec"), std::nullopt);
  EXPECT_EQ(Call("dot", {ones({6}), ones({6})}).macs(), 6);
  EXPECT_EQ(Call("inner", {ones({2, 3}), ones({5, 3})}).macs(), 30);
  EXPECT_EQ(Call("linalg_vecdot", {ones({2, 3}), ones({3})}).macs(), 6);
  const Values batched = {ones({1}), ones({4, 2, 3}), ones({4, 3, 5})};
  EXPECT_EQ(Call("baddbmm", batched).work(), (Work{120, 40}));
  EXPECT_EQ(Call("addbmm", batched).work(), (Work{120, 10}));
  EXPECT_EQ(Call("bilinear", {ones({2, 3}), ones({2, 4}), ones({5, 3, 4})}).macs(), 120 + 40);
  EXPECT_EQ(Call("linalg_multi_dot", {Tensors{ones({10, 2}), ones({2, 10}), ones({10})}}).macs(),
            20 + 20);
  const Call tensordot("tensordot", {ones({2, 3, 4}), ones({3, 5, 4}), Ints{1, 2}, Ints{0, -1}});
  EXPECT_EQ(tensordot.macs(), 120);
  EXPECT_EQ(tensordot.axis("other"), 1);
}

TEST(OperatorTable, GroupedProductsCountEachRowOnce) {
  const Call experts("_grouped_mm", {meta({10, 8}), meta({4, 8, 16})}, meta({10, 16}));
  EXPECT_EQ(experts.macs(), 1280);
  EXPECT_EQ(experts.axis("mat2"), 2);
  EXPECT_EQ(Call("_grouped_mm", {meta({10, 8}), meta({8, 16})}, meta({4, 10, 16})).macs(), 1280);
}

TEST(OperatorTable, Einsum) {
  const Call attention("einsum",
                       {"bhqd, bhkd -> bhqk", Tensors{ones({2, 3, 4, 5}), ones({2, 3, 6, 5})}});
  EXPECT_EQ(attention.work(), (Work{720, 0}));
  const Call implicit("einsum", {"...i,oi", Tensors{ones({2, 3, 4}), ones({5, 4})}});
  EXPECT_EQ(implicit.work(), (Work{120, 0}));
  EXPECT_EQ(implicit.axis("tensors", 1), 0);
  EXPECT_EQ(Call("einsum", {"ebi,eio->ebo", Tensors{ones({2, 3, 4}), ones({2, 4, 5})}})
                .axis("tensors", 1),
            2);
  EXPECT_EQ(Call("einsum", {"i,j->ij", Tensors{ones({3}), ones({4})}}).work(), (Work{0, 12}));
  EXPECT_EQ(Call("einsum", {"ij->i", Tensors{ones({3, 4})}}).work(), (Work{0, 12}));
  EXPECT_EQ(Call("einsum", {"ij->ji", Tensors{ones({3, 4})}}).work(), Work{});
  EXPECT_EQ(Call("einsum", {"ij,jk->k", Tensors{ones({3, 4}), ones({4, 5})}}).work(),
            (Work{20, 12}));

  const Tensors chain = {ones({2, 3}), ones({3, 4}), ones({4, 5})};
  EXPECT_EQ(Call("einsum", {"ij,jk,kl->il", chain}).macs(), 24 + 40);
  EXPECT_EQ(Call("einsum", {"ij,jk,kl->il", chain, Ints{1, 2, 0, 1}}, ones({2, 5})).macs(),
            60 + 30);
}

TEST(OperatorTable, Attention) {
  const at::Tensor x = ones({1, 12, 64, 64});
  EXPECT_EQ(Call("scaled_dot_product_attention", {x, x, x}).macs(), 6'291'456);
  EXPECT_EQ(Call("_scaled_dot_product_flash_attention_for_cpu", {x, x, x}).macs(), 6'291'456);
  const Call grouped("scaled_dot_product_attention",
                     {ones({1, 8, 3, 4}), ones({1, 2, 5, 4}), ones({1, 2, 5, 6}), ones({3, 5}), 0.0,
                      false, kNone, true},
                     ones({1, 8, 3, 6}));
  EXPECT_EQ(grouped.work(), (Work{8 * 3 * 5 * (4 + 6), 8 * 3 * 5 * 7}));
  const at::Tensor y = meta({1, 64, 12, 64});
  EXPECT_EQ(Call("_flash_attention_forward", {y, y, y, kNone, kNone, 64, 64, 0.0, false, false}, y)
                .macs(),
            6'291'456);
}

TEST(OperatorTable, AnLstmEqualsItsCellLoop) {
  const Tensors weights = {ones({80, 10}), ones({80, 20}), ones({80}), ones({80})};
  const Call layer("lstm.input", {ones({5, 3, 10}), Tensors(2, ones({1, 3, 20})), weights, true, 1,
                                  0.0, false, false, false});
  const Call cell("lstm_cell", {ones({3, 10}), Tensors(2, ones({3, 20})), weights[0], weights[1],
                                weights[2], weights[3]});
  EXPECT_EQ(layer.macs(), 36'000);
  EXPECT_EQ(layer.work(), (Work{5 * cell.macs(), 5 * cell.flops()}));
  EXPECT_EQ(layer.axis("params", 1), 0);
  EXPECT_EQ(layer.axis("params", 2), std::nullopt);
}

TEST(OperatorTable, RecurrentLayersDirectionsProjectionsAndPacking) {
  Tensors weights;
  for (const int64_t width : {3, 3, 4, 4}) {
    weights.insert(weights.end(), {ones({20, width}), ones({20, 2}), ones({2, 5})});
  }
  const Call deep("lstm.input", {ones({1, 7, 3}), Tensors{ones({4, 1, 2}), ones({4, 1, 5})},
                                 weights, false, 2, 0.0, false, true, true});
  EXPECT_EQ(deep.work(), (Work{7 * 2 * (110 + 130), 7 * 4 * 5 * 13}));

  const Call packed("gru.data",
                    {ones({3, 4}), at::arange(2, 0, -1), ones({1, 2, 5}),
                     Tensors{ones({15, 4}), ones({15, 5})}, false, 1, 0.0, false, false});
  EXPECT_EQ(packed.macs(), 3 * (60 + 75));
  EXPECT_EQ(Call("rnn_tanh_cell", {ones({2, 3}), ones({2, 4}), ones({4, 3}), ones({4, 4})}).work(),
            (Work{2 * 28, 2 * 4 * 2}));
}

TEST(OperatorTable, Embeddings) {
  const Call lookup("embedding", {ones({9, 4}), indices({2, 3})});
  EXPECT_EQ(lookup.work(), Work{});
  EXPECT_EQ(lookup.axis("weight"), 0);
  EXPECT_EQ(Call("embedding_bag", {ones({9, 4}), indices({6}), indices({1})}).flops(), 24);
}

TEST(OperatorTable, NormalizationAndDropoutFollowTheMode) {
  const at::Tensor x = ones({2, 3, 4});
  const auto batch_norm = [&](bool training) {
    return Call("batch_norm", {x, kNone, kNone, ones({3}), ones({3}), training, 0.1, 1e-5, false});
  };
  EXPECT_EQ(batch_norm(false).work(), (Work{0, 48}));
  EXPECT_EQ(batch_norm(true).work(), (Work{0, 120}));
  EXPECT_EQ(Call("layer_norm", {x, Ints{4}}).flops(), 120);
  EXPECT_EQ(Call("dropout", {x, 0.5, false}).flops(), 0);
  EXPECT_EQ(Call("dropout", {x, 0.5, true}).flops(), 48);
  EXPECT_EQ(Call("native_dropout", {x, 0.5, kNone}).flops(), 48);
}

TEST(OperatorTable, PoolingAndResizing) {
  const at::Tensor x = ones({1, 2, 6, 6});
  EXPECT_EQ(Call("max_pool2d", {x, Ints{3}}).flops(), 72);
  EXPECT_EQ(Call("avg_pool2d", {x, Ints{2, 3}, Ints{1, 1}}).flops(), 2 * 5 * 4 * 6);
  EXPECT_EQ(Call("adaptive_avg_pool2d", {x, Ints{1, 1}}).flops(), 72);
  // Three windows over five elements: [0, 2), [1, 4) and [3, 5).
  EXPECT_EQ(Call("adaptive_max_pool1d", {ones({1, 1, 5}), Ints{3}}).flops(), 7);
  EXPECT_EQ(Call("upsample_bilinear2d.vec", {x, Ints{12, 12}, false, kNone}).flops(), 288 * 7);
  EXPECT_EQ(Call("grid_sampler", {x, ones({1, 3, 3, 2}), 0, 0, false}).flops(), 18 * 7);
}

TEST(OperatorTable, ExtremaArePointwiseOrReducingByOverload) {
  const Call pair("max.other", {ones({3, 1}), ones({4})});
  const Call along("max.dim", {ones({3, 4}), 1});
  EXPECT_EQ(pair.type(), Metatype::kPointwise);
  EXPECT_EQ(along.type(), Metatype::kReduction);
  EXPECT_EQ(pair.flops(), 12);
  EXPECT_EQ(along.flops(), 12);
}

TEST(OperatorTable, MovesCountOnlyWhereTheyCompareOrAccumulate) {
  const at::Tensor x = ones({3, 8});
  const at::Tensor index = indices({2, 8});
  EXPECT_EQ(Call("scatter.src", {x, 0, index, x}).flops(), 0);
  EXPECT_EQ(Call("scatter_add", {x, 0, index, x}).flops(), 16);
  EXPECT_EQ(Call("scatter_reduce.two", {x, 0, index, x, "amax"}).flops(), 16);
  EXPECT_EQ(Call("index_add", {x, 0, indices({3}), x}).flops(), 24);
  EXPECT_EQ(Call("put", {x, index, ones({2, 8}), true}).flops(), 16);
  EXPECT_EQ(Call("sort", {x}).flops(), 24 * 3);
  EXPECT_EQ(Call("topk", {x, 2}).flops(), 24 * 2);
  EXPECT_EQ(Call("bucketize.Tensor", {x, ones({7})}).flops(), 24 * 3);
}

TEST(OperatorTable, LossesAndTransforms) {
  EXPECT_EQ(Call("mse_loss", {ones({2, 5}), ones({2, 5})}).flops(), 30);
  EXPECT_EQ(Call("cross_entropy_loss", {ones({2, 5}), indices({2})}).flops(), 50 + 4);
  EXPECT_EQ(Call("cdist", {ones({2, 5}), ones({3, 5})}).flops(), 6 * 5 * 3);
  const at::Tensor complex = at::ones({3, 8}, at::kComplexFloat);
  EXPECT_EQ(Call("fft_fft", {complex}).flops(), 3 * 5 * 8 * 3);
  EXPECT_EQ(Call("fft_rfft2", {ones({3, 4, 8})}).flops(), 3 * 5 * 32 * 5 / 2);
  EXPECT_EQ(Call("fft_irfft", {complex.narrow(1, 0, 5)}).flops(), 3 * 5 * 8 * 3 / 2);
  EXPECT_EQ(Call("fft_rfftn", {ones({4, 8})}).flops(), 5 * 32 * 5 / 2);
  // Three frames of eight samples.
  EXPECT_EQ(Call("stft", {ones({16}), 8, 4, kNone, ones({8}), false, true, true}).flops(),
            24 + 180);
}

TEST(OperatorTable, TorchvisionOperators) {
  EXPECT_EQ(Call("torchvision::nms", {meta({4, 4}), meta({4}), 0.5}, meta({2})).flops(), 8 + 72);
  const at::Tensor image = meta({1, 2, 5, 5});
  EXPECT_EQ(
      Call("torchvision::roi_align", {image, meta({3, 5}), 1.0, 2, 2, 2, false}, meta({3, 2, 2, 2}))
          .flops(),
      24 * 4 * 8);
  const Call deformable("torchvision::deform_conv2d",
                        {image, meta({4, 2, 3, 3}), meta({1, 18, 3, 3}), meta({1, 1}), meta({4}), 1,
                         1, 0, 0, 1, 1, 1, 1, false},
                        meta({1, 4, 3, 3}));
  EXPECT_EQ(deformable.work(), (Work{36 * 18, 36 + 9 * 18 * 7}));
}

TEST(OperatorTable, ViewsCastsAndFactories) {
  for (const char* name : {"reshape", "contiguous", "detach_", "unbind.int", "mT", "lift_fresh"}) {
    EXPECT_EQ(info_of(name).metatype, Metatype::kView) << name;
  }
  for (const char* name : {"to.dtype", "_to_copy", "type_as", "clone"}) {
    EXPECT_EQ(info_of(name).metatype, Metatype::kCast) << name;
  }
  EXPECT_EQ(info_of("new_zeros").metadata_arguments, std::vector<std::string>{"self"});
  EXPECT_EQ(info_of("zeros_like").metatype, Metatype::kFactory);
  EXPECT_TRUE(info_of("zeros_like").metadata_arguments.empty());
}

}  // namespace
}  // namespace netfold
