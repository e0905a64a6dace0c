"""TorchScript modules and exported programs as models."""

import copy
import io

import pytest
import torch
from support import (
    Counter,
    Net,
    Point,
    TwoLayers,
    assert_like,
    assert_same,
    bend,
    install,
    quantized,
    watch_quantizers,
)
from torch import nn

import netfold


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([TwoLayers(), TwoLayers()])
        self.act = nn.Tanh()

    def forward(self, x):
        for block in self.blocks:
            x = self.act(block(x))
        return x

    @torch.jit.export
    def first(self, x):
        return self.blocks[0](x)


def reloaded(module):
    file = io.BytesIO()
    torch.jit._serialization.save(module, file)
    file.seek(0)
    return torch.jit._serialization.load(file)


def trace(model):
    return torch.jit._trace.trace(model, torch.randn(3, 4))


def hold_scripted(model):
    model.blocks[1] = torch.jit._script.script(model.blocks[1])
    return model


FORMS = {
    "scripted": torch.jit._script.script,
    "traced": trace,
    "scripted_and_loaded": lambda model: reloaded(torch.jit._script.script(model)),
    "traced_and_loaded": lambda model: reloaded(trace(model)),
    "scripted_submodule": hold_scripted,
}
forms = pytest.mark.parametrize("form", FORMS)


def addresses(net):
    return [node.address for node in net.graph if node.metatype not in ("input", "output")]


@forms
def test_scopes_are_those_of_the_python_model(form):
    model, x = Outer(), torch.randn(3, 4)
    expected = addresses(netfold.wrap(model, x))
    assert addresses(netfold.wrap(FORMS[form](model), x)) == expected


@forms
def test_every_kind_of_hook_equals_the_python_models(form):
    model, x = Outer(), torch.randn(3, 4)
    by_hand = copy.deepcopy(model)
    net = netfold.wrap(FORMS[form](model), x)
    install(net, Point.operator_post("Outer/ModuleList[blocks]/TwoLayers[1]/relu_0"), bend)
    install(net, Point.module_pre("blocks.1"), torch.cos)
    install(net, Point.weight("blocks.1.b.weight"), bend)
    shared = install(net, Point.module_post("act"), Counter(bend))
    block = by_hand.blocks[1]
    for _ in range(4):
        h = bend(block.a(bend(by_hand.blocks[0](x).tanh()).cos()).relu())
        expected = bend(nn.functional.linear(h, bend(block.b.weight), block.b.bias).tanh())
        y = net(x)
        assert_same(y, expected)
        assert_same(
            torch.autograd.grad(y.sum(), list(net.parameters())),
            torch.autograd.grad(expected.sum(), list(by_hand.parameters())),
        )
        assert shared.take() == 2


@forms
def test_it_quantizes_copies_and_loads_as_the_python_model(form):
    model, x = Outer(), torch.randn(3, 4)
    expected = quantized(copy.deepcopy(model), x)
    net = quantized(FORMS[form](model), x)
    assert_same(net.state_dict(), expected.state_dict())
    assert_same(copy.deepcopy(net)(x), expected(x))
    assert_same(net.get_submodule("blocks.1")(x), expected.get_submodule("blocks.1")(x))
    halved = {key: value / 2 for key, value in net.state_dict().items()}
    for each in (net, expected):
        each.load_state_dict(halved)
        each.double().eval()
    assert not net.wrapped.training
    assert_same(net(x.double()), expected(x.double()))


def test_an_exported_method_runs_compressed():
    model, x = Outer(), torch.randn(3, 4)
    net = netfold.wrap(torch.jit._script.script(model), x)
    install(net, Point.module_post("blocks.0.b"), bend)
    assert_same(net.first(x), bend(model.blocks[0](x)))
    with pytest.raises(netfold.Error, match="uncompressed"):
        net.save("unwritten.pt")


class Forking(TwoLayers):
    def forward(self, x, gain: float = 1.0):
        future = torch.jit._async.fork(self.a, x)
        return self.b(x) * gain + torch.jit._async.wait(future)

    @torch.jit.export
    def both(self, x):
        return self.a(x) + self.b(x)


def test_a_fork_and_keyword_arguments():
    model, x = Forking(), torch.randn(3, 4)
    net = netfold.wrap(torch.jit._script.script(model), {"x": x})
    install(net, Point.operator_post("Forking/Linear[a]/linear_0"), bend)
    assert_like(net, lambda x: model.b(x) * 1.0 + bend(model.a(x)), x)
    assert_same(net(x, gain=2.0), model.b(x) * 2 + bend(model.a(x)))


def test_a_python_model_that_calls_a_script_method():
    script, x = torch.jit._script.script(Forking()), torch.randn(3, 4)
    net = netfold.wrap(Net(lambda m, x: m.script.both(x), script=script), x)
    points = net.insertion_points(kind="operator_post", metatype="linear")
    install(net, points[0], bend)
    for _ in range(5):
        assert_like(net, lambda x: bend(script.a(x)) + script.b(x), x)


def test_a_python_model_that_calls_a_script_function():
    @torch.jit._script.script
    def gate(x, y):
        return (x * 2).tanh() * y.sigmoid() + 1

    model = Net(lambda m, x: gate(m.a(x), x), a=nn.Linear(4, 4))
    x = torch.randn(3, 4)
    for _ in range(5):
        model(x).sum().backward()
    net = netfold.wrap(model, x)
    install(net, Point.operator_post("Net/tanh_0"), bend)
    for _ in range(5):
        assert_like(net, lambda x: bend((model.a(x) * 2).tanh()) * x.sigmoid() + 1, x)


def test_a_hooks_exception_keeps_its_type():
    x = torch.randn(3, 4)
    net = netfold.wrap(torch.jit._script.script(TwoLayers()), x)
    for point in (Point.operator_post("TwoLayers/relu_0"), Point.module_post("a")):
        install(net, point, lambda x: {}["absent"], name="fails")
        with pytest.raises(KeyError, match="absent"):
            net(x)
        net.hooks.remove(point, "fails")
    assert_same(net(x), net.wrapped(x))


def test_a_frozen_module_is_refused():
    with pytest.raises(netfold.Error, match="freeze"):
        netfold.wrap(
            torch.jit._freeze.freeze(torch.jit._script.script(TwoLayers().eval())),
            torch.randn(3, 4),
        )


def test_an_exported_programs_module():
    model, x = Outer().eval(), torch.randn(3, 4)
    program = torch.export.export(model, (x,))
    with pytest.raises(netfold.Error, match=r"program\.module"):
        netfold.wrap(program, x)
    net, expected = quantized(program.module(), x), quantized(model, x)
    assert net.cost().modules["blocks.1.a"].macs == 48
    counters = watch_quantizers(net)
    for each in (net, expected):
        install(each, Point.module_post("blocks.0.b"), bend)
    assert_same(net.eval()(x), expected(x))
    assert {counter.calls for counter in counters.values()} == {1}
    assert_same(copy.deepcopy(net)(x), expected(x))
