"""Hooks stay on their own operators through loops, branches, writes and odd weights."""

import collections
import dataclasses
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
import torchvision
from support import (
    MODES,
    Counter,
    Net,
    Point,
    assert_like,
    assert_same,
    bend,
    bent,
    in_mode,
    install,
    linears,
    quantized,
    watch_quantizers,
)
from torch import nn

import netfold


def recur(m, x, after=lambda h: h, stacked=lambda h: h):
    h, steps = torch.zeros(2, 4), []
    for t in range(len(x)):
        h = after(torch.tanh(m.a(x[t]) + m.b(h)))
        steps.append(h)
    return torch.stack([stacked(h) for h in steps])


def test_a_loop_folds_to_one_size():
    model = linears(recur)
    assert len({len(netfold.wrap(model, torch.randn(n, 2, 4)).graph) for n in (3, 300)}) == 1


def test_hooks_in_a_loop_fire_for_any_trip_count():
    model = linears(recur)
    net = netfold.wrap(model, torch.randn(5, 2, 4))
    hook = install(net, Point.operator_post("Net/tanh_0"), Counter(bend))
    for point in net.insertion_points("Net/stack_0", kind="operator_pre"):
        install(net, point, torch.cos)
    assert_like(net, lambda x: recur(model, x, bend, torch.cos), torch.randn(9, 2, 4))
    assert hook.calls == 9
    assert net.unseen() == []


def test_branches_merge_and_an_unrecorded_one_is_listed():
    def body(m, x, with_loss=True, **extra):
        y = m.a(x) * extra.get("gain", 1)
        y = y.exp() if x.sum() > 0 else y.cos()
        return m.b(y).sum() if with_loss else m.b(y)

    model, x = linears(body), torch.ones(3, 4)
    net = netfold.wrap(model, x, more_examples=[{"x": x, "with_loss": False, "gain": 2}])
    assert sum(node.op == "linear" for node in net.graph) == 2
    hook = install(net, Point.operator_pre("Net/Linear[b]/linear_0"), Counter(bend))
    assert_same(net(x, False, gain=3), model.b(bend((model.a(x) * 3).exp())))
    assert net.unseen() == []
    assert_like(net, lambda x: model.b(bend((model.a(x) * 1).cos())).sum(), -x)
    assert (hook.calls, net.unseen()) == (2, ["Net/cos"])
    net.record(-x)
    net(-x)
    assert net.unseen() == []


@pytest.mark.parametrize("recorded", [False, True])
def test_an_extra_relu_never_takes_the_hook(recorded):
    def body(m, x, extra=False, hook=lambda y: y):
        side = m.a(x).relu() if extra else m.a(x)
        return hook(m.b(x).relu()) + side

    model, x = linears(body), torch.randn(3, 4)
    net = netfold.wrap(model, x, more_examples=[(x, True)] * recorded)
    hook = install(net, Point.operator_post("Net/relu_0"), Counter(bend))
    for extra in (False, True):
        assert_same(net(x, extra), model(x, extra, bend))
        assert hook.take() == 1


def test_one_tensor_for_many_steps_leaves_nothing_behind():
    net, _, x = bent()
    nodes, first = len(net.graph), weakref.ref(net(x))
    gc.collect()
    objects = len(gc.get_objects())
    for _ in range(10_000):
        net(x)
    gc.collect()
    assert len(gc.get_objects()) <= objects
    assert (len(net.graph), net.unseen(), first(), x._use_count()) == (nodes, [], None, 1)


def test_a_reader_depends_on_a_write_through_a_view():
    def body(m, x):
        x[..., -1] *= 2
        return m.a(x)

    model, x = linears(body, "a"), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    reader = net.graph["Net/Linear[a]/linear_0"]
    assert net.graph[reader.inputs[0]].op in ("mul", "copy")
    install(net, Point.operator_post("Net/mul_0"), bend)
    assert_like(net, lambda x: model.a(torch.cat([x[:, :3], bend(x[:, 3:] * 2)], 1)), x)


@pytest.mark.parametrize("kind", ["operator_pre", "operator_post"])
@pytest.mark.parametrize("op", ["relu", "add"])
def test_in_place_spellings_give_the_same_numbers(kind, op):
    def in_place(m, x):
        y = m.a(x)
        y.relu_()
        out = m.b(y)
        out += x
        return out

    def by_hand(x):
        def at(*place):
            return bend if place == (kind, op) else lambda y: y

        y = at("operator_post", "relu")(at("operator_pre", "relu")(model.a(x)).relu())
        return at("operator_post", "add")(at("operator_pre", "add")(model.b(y)) + x)

    model, x = linears(in_place), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    install(net, Point(kind, f"Net/{op}_0"), bend)
    assert_like(net, by_hand, x)


def test_a_tied_weight_is_one_parameter():
    def make():
        model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
        model[1].weight = model[0].weight
        net = netfold.wrap(model, ids)
        install(net, Point.weight("1.weight"), bend)
        return net

    ids = torch.tensor([[1, 2, 3]])
    net, loaded = make(), make()
    assert (net.cost().parameters, len(list(net.parameters()))) == (36, 1)
    loaded.load_state_dict(net.state_dict())
    assert loaded[0].weight is loaded[1].weight
    weight = bend(net[0].weight)
    assert_same(loaded(ids), F.linear(weight[ids], weight))


@dataclasses.dataclass(frozen=True)
class Batch:
    values: torch.Tensor
    note: str = ""


Pair = collections.namedtuple("Pair", "first second")


def test_inputs_and_outputs_may_be_any_container():
    def body(m, table, nested, batch, nothing, flag):
        y = m.a(table["x"] + nested[0][1].first + batch.values)
        return {"y": [Batch(y, batch.note), Pair(y * 2, nothing)], "flag": flag}

    def arguments(f):
        return {"x": f(x)}, [[1, Pair(f(x + 1), None)]], Batch(f(x + 2), "kept"), None, True

    model, x = linears(body, "a"), torch.randn(3, 4)
    net = netfold.wrap(model, arguments(torch.clone))
    for point in net.insertion_points(metatype="input"):
        install(net, point, bend)
    for point in net.insertion_points(metatype="output"):
        install(net, point, torch.cos)
    given = arguments(torch.clone)
    result, expected = net(*given), model(*arguments(bend))
    assert_same(given[0]["x"], x)
    assert_same(result["y"][0].values, expected["y"][0].values.cos())
    assert_same(result["y"][1].first, expected["y"][1].first.cos())
    assert (result["y"][0].note, result["y"][1].second, result["flag"]) == ("kept", None, True)


@pytest.mark.parametrize(
    "form", ["autocast", "bfloat16", "float16", "channels_last", "strided", "empty"]
)
def test_dtype_and_layout_are_kept(form):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1))
    x = torch.randn(2, 3, 6, 6)
    net = quantized(model, x)
    counters = watch_quantizers(net)
    if form in ("bfloat16", "float16"):
        net, x = net.to(getattr(torch, form)), x.to(getattr(torch, form))
    elif form == "channels_last":
        net, x = (each.to(memory_format=torch.channels_last) for each in (net, x))
    x = {"strided": x.transpose(2, 3), "empty": x[:0]}.get(form, x)
    q = {
        (
            hook.point.address.split("/")[-2 if "conv" in hook.point.address else -1],
            hook.point.port,
        ): hook.fn
        for hook in net.hooks
        if hook.owner == "quantization"
    }
    with torch.autocast("cpu", enabled=form == "autocast"):
        y, plain = net(x), model(x)
        by_hand = x
        for layer, name in ((model[0], "Conv2d[0]"), (model[2], "Conv2d[2]")):
            by_hand = F.conv2d(
                q[name, 0](by_hand), q[name, 1](layer.weight), q[name, 2](layer.bias)
            )
            by_hand = by_hand.relu() if layer is model[0] else by_hand
    assert_same(y, by_hand)
    assert (y.dtype, y.stride()) == (plain.dtype, plain.stride())
    assert {counter.calls for counter in counters.values()} == {1}
    y.float().sum().backward()
    assert all(p.grad is not None and p.grad.dtype == p.dtype for p in net.parameters())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scripted", [False, True])
def test_encoder_layer_hooks_fire_in_every_mode(mode, scripted):
    layer = nn.TransformerEncoderLayer(32, 8, 16, dropout=0.0, batch_first=True)
    x = torch.randn(2, 5, 32)
    h = layer.norm1(x + layer.self_attn(x, x, x, need_weights=False)[0])
    expected = layer.norm2(h + layer.linear2(bend(layer.linear1(h)).relu()))
    net = netfold.wrap(torch.jit._script.script(layer) if scripted else layer, x)
    points = net.insertion_points(kind="operator_post", metatype="linear")
    counters = [install(net, point, Counter()) for point in points]
    counters.append(install(net, Point.module_post("linear1"), Counter(bend)))
    with in_mode(net, mode):
        assert_same(net(x), expected)
    assert [counter.calls for counter in counters] == [1] * 5
    assert net.unseen() == []


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


def test_the_graph_is_connected_through_custom_functions_and_foreign_operators():
    def body(m, x, hook=lambda y: y):
        y = Doubling.apply(m.a(x))
        return m.b(hook(torchvision.ops.roi_align(y[None, None], boxes, (2, 4))))

    boxes = torch.tensor([[0.0, 0, 0, 2, 2]])
    model, x = linears(body), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    node, chain = net.graph["Net/Linear[b]/linear_0"], []
    while node.inputs:
        node = net.graph[node.inputs[0]]
        chain.append(node.address)
    assert {"Net/torchvision::roi_align_0", "Net/mul_0", "Net/Linear[a]/linear_0"} <= set(chain)
    install(net, Point.operator_post("Net/torchvision::roi_align_0"), bend)
    assert_like(net, lambda x: model(x, bend), x)


def test_quantizers_fire_under_stochastic_depth():
    blocks = torchvision.models.efficientnet
    shape = blocks.MBConvConfig(2, 3, 1, 8, 8, 1)
    model = nn.Sequential(*(blocks.MBConv(shape, 0.5, nn.BatchNorm2d) for _ in range(3))).eval()
    net = quantized(model, torch.randn(2, 8, 6, 6))
    counters = watch_quantizers(net)
    for _ in range(3):
        net.train()(torch.randn(4, 8, 6, 6)).sum().backward()
    assert {counter.calls for counter in counters.values()} == {3}


@pytest.mark.parametrize("mode", MODES)
def test_quantizers_fire_with_a_padding_mask(mode):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), 2).eval()
    x = torch.randn(2, 5, 16)
    net = quantized(model, x)
    counters = watch_quantizers(net)
    with in_mode(net, mode):
        net(x, src_key_padding_mask=torch.arange(5) >= torch.tensor([[5], [3]]))
    assert {counter.calls for counter in counters.values()} == {1}


def test_resnet_wraps_although_train_mode_throws():
    model = torchvision.models.resnet18()
    net = netfold.wrap(model, torch.randn(1, 3, 32, 32))
    point = net.insertion_points("layer4.1.conv2", kind="operator_post")[0]
    hook = install(net, point, Counter())
    x = torch.randn(2, 3, 32, 32)
    for _ in range(2):
        assert_same(net(x), model(x))
    assert (hook.calls, net.unseen()) == (2, [])


def test_a_detector_wraps_without_targets_and_then_trains():
    detection = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, 8))
    backbone.out_channels = 8
    model = detection.FasterRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),)),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 2, 1),
        box_head=detection.faster_rcnn.TwoMLPHead(32, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
    )
    images = [torch.rand(3, 32, 32)]
    net = quantized(model, (images,))
    counters = watch_quantizers(net)
    targets = [{"boxes": torch.tensor([[2.0, 2, 20, 20]]), "labels": torch.tensor([1])}]
    for _ in range(2):
        sum(net(images, targets).values()).backward()
    layers = [p for p in counters if p.address.endswith(("conv2d_0", "linear_0"))]
    assert len(layers) >= 8
    assert {counters[point].calls for point in layers} == {2}


@pytest.mark.parametrize("kind", ["parametrized", "legacy", "data", "experts"])
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_computed_aliased_and_stacked_weights_are_weights(kind):
    weight = nn.Parameter(torch.randn(3, 4, 4))
    model = {
        "parametrized": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        "legacy": lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
        "data": lambda: linears(lambda m, x: F.linear(x, m.a.weight.data), "a"),
        "experts": lambda: Net(lambda m, x: sum(F.linear(x, m.w[e]) for e in range(3)), w=weight),
    }[kind]()
    x = torch.randn(3, 4)
    net = quantized(model, x)
    nodes = [node for node in net.graph if node.op == "linear"]
    assert len(nodes) == (3 if kind == "experts" else 1)
    assert all(node.ports[1].is_weight for node in nodes)
    counters = watch_quantizers(net)
    net(x)
    assert {counters[Point.operator_pre(node.address, 1)].calls for node in nodes} == {1}
