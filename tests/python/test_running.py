"""Checkpoints, threads, nesting, failures, and weights that change under a network."""

import concurrent.futures
import copy

import pytest
import torch
import torch.nn.functional as F
from support import (
    RELU,
    Counter,
    Net,
    Point,
    TwoLayers,
    assert_like,
    assert_same,
    bend,
    bent,
    install,
    linears,
    quantized,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import netfold


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_keeps_gradients_and_observes_once(reentrant, nested):
    def run(block, x):
        return checkpoint(block, x, use_reentrant=reentrant)

    def body(m, x):
        return run((lambda y: run(m.block, y)) if nested else m.block, x).tanh()

    def by_hand(x):
        block = model.block
        return bend(F.linear(bend(block.a(x).relu()), bend(block.b.weight), block.b.bias)).tanh()

    model, x = Net(body, block=TwoLayers()), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    relu = Point.operator_post("Net/TwoLayers[block]/relu_0")
    observer = install(net, relu, Counter())
    for point in (relu, Point.weight("block.b.weight"), Point.module_post("block.b")):
        install(net, point, bend)
    assert_like(net, by_hand, x)
    assert observer.calls == 1


def test_one_network_on_eight_threads():
    net = quantized(TwoLayers(), torch.randn(3, 4)).eval()
    install(net, RELU, bend)
    inputs = [torch.randn(n % 5 + 1, 4) for n in range(400)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(net, inputs)), [net(x) for x in inputs])


def test_two_networks_of_one_model_keep_their_own_hooks():
    net, by_hand, x = bent()
    model = net.wrapped
    other = netfold.wrap(model, x)
    install(other, RELU, torch.cos)
    assert_same(other(net(x)), model.b(model.a(by_hand(x)).relu().cos()))
    assert_same(model(x), model.b(model.a(x).relu()))


def test_a_network_inside_another():
    inner, _, x = bent()
    model = Net(lambda m, x: m.inner(x).tanh(), inner=inner)
    net = netfold.wrap(model, x)
    install(net, Point.operator_pre("Net/TwoLayers[inner]/Linear[b]/linear_0"), torch.cos)
    layers = inner.wrapped
    assert_like(net, lambda x: layers.b(bend(layers.a(x).relu()).cos()).tanh(), x)
    assert_same(copy.deepcopy(net)(x), net(x))


def test_a_nested_quantized_network_saves_loads_and_trains():
    x = torch.randn(3, 4)
    net, other = (netfold.wrap(nn.Sequential(quantized(TwoLayers(), x)), x) for _ in range(2))
    assert net.state_dict().keys() == dict([*net.named_parameters(), *net.named_buffers()]).keys()
    other.load_state_dict(net.state_dict())
    assert_same(other(x), net(x))
    assert not any(module.training for module in net.eval().modules())


@pytest.mark.parametrize("culprit", ["forward", "operator", "hook", "module_hook"])
def test_the_forward_after_a_failure_is_right(culprit):
    def fail(*_):
        if failing:
            raise KeyError("no")

    failing = False
    net, by_hand, x = bent()
    if culprit == "forward":
        net.wrapped.b.register_forward_pre_hook(fail)
    elif culprit != "operator":
        install(net, RELU if culprit == "hook" else Point.module_post("a"), fail)
    keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    failing = True
    with pytest.raises(RuntimeError if culprit == "operator" else KeyError):
        net(torch.randn(3, 5) if culprit == "operator" else x)
    failing = False
    assert torch._C._dispatch_tls_local_include_set() == keys[0]
    assert torch._C._dispatch_tls_local_exclude_set() == keys[1]
    assert_like(net, by_hand, x)


def step(net, **options):
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.1, **options)
    net(torch.randn(3, 4)).sum().backward()
    optimizer.step()


def halved(net):
    return {key: value / 2 for key, value in net.state_dict().items()}


CHANGES = {
    "adamw": step,
    "foreach_adamw": lambda net: step(net, foreach=True),
    "fused_adamw": lambda net: step(net, fused=True),
    "data_write": lambda net: net.weight.data.mul_(0.5),
    "data_assignment": lambda net: setattr(net.weight, "data", net.weight.data / 2),
    "numpy": lambda net: net.weight.detach().numpy().fill(0.1),
    "load": lambda net: net.load_state_dict(halved(net)),
    "load_assign": lambda net: net.load_state_dict(halved(net), assign=True),
    "replace": lambda net: setattr(net, "weight", nn.Parameter(net.weight.detach() / 2)),
    "double": lambda net: net.double().weight.data.mul_(0.5),
    "range": lambda net: [p.data.mul_(0.5) for p in net.netfold.parameters()],
}


def quantized_by_hand(net, x):
    q = [net.hooks.list(Point.operator_pre("Linear/linear_0", port))[0].fn for port in range(3)]
    return F.linear(q[0](x), q[1](net.wrapped.weight), q[2](net.wrapped.bias))


@pytest.mark.parametrize("change", CHANGES)
def test_no_stale_weight_is_used(change):
    x = torch.randn(3, 4)
    net = quantized(nn.Linear(4, 4), x)
    with torch.no_grad():
        before = net(x)
    CHANGES[change](net)
    x = x.to(net.weight.dtype)
    with torch.no_grad():
        assert_same(net(x), quantized_by_hand(net, x))
        assert not net(x).float().equal(before)


def test_a_write_through_an_older_numpy_view_is_seen():
    x = torch.randn(3, 4)
    net = quantized(nn.Linear(4, 4), x)
    view = net.weight.detach().numpy()
    with torch.no_grad():
        before = net(x)
        view *= 0.5
        assert_same(net(x), quantized_by_hand(net, x))
        assert not net(x).equal(before)


def test_a_weight_in_borrowed_memory_is_quantized_once_for_each_change():
    def weight_seen():
        with torch.no_grad():
            net(x)
        return seen[-1]

    model, x, seen = nn.Linear(512, 512), torch.randn(3, 512), []
    array = model.weight.detach().numpy().copy()
    model.weight.data = torch.from_numpy(array)
    net = quantized(model, x)
    install(net, Point.operator_pre("Linear/linear_0", 1), seen.append, priority=12)
    first = weight_seen()
    assert weight_seen() is first
    array[-1, -1] = -array[-1].max() if array[-1, -1] > 0 else array[-1].max()
    assert weight_seen()[-1, -1] != first[-1, -1]


def test_hooks_follow_a_replaced_parameter_and_module():
    model, x = TwoLayers(), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    install(net, Point.weight("a.weight"), bend)
    install(net, Point.module_post("b"), bend)
    model.a.weight = nn.Parameter(torch.randn(4, 4))
    net.b = nn.Linear(4, 4)
    a = model.a
    assert_like(net, lambda x: bend(model.b(F.linear(x, bend(a.weight), a.bias).relu())), x)


def test_a_deep_copy_is_independent():
    x = torch.randn(3, 4)
    net = quantized(TwoLayers(), x)
    install(net, RELU, nn.PReLU())
    expected, twin = net(x), copy.deepcopy(net)
    assert_same(twin(x), expected)
    assert twin.state_dict().keys() == net.state_dict().keys()
    step(twin)
    assert_same(net(x), expected)
    assert not twin(x).equal(expected)


def test_backward_hooks_change_gradients_only():
    def by_hand(x):
        y = model.a(x)
        y.register_hook(bend)
        return model.b(y)

    model, x = linears(lambda m, x: m.b(m.a(x))), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    install(net, Point.module_backward("b"), bend)
    assert_like(net, by_hand, x)
