"""Compilers and exporters keep a network's hooks or raise, and other models are unaffected."""

import copy
import io
import pickle

import pytest
import torch
from support import Net, Point, TwoLayers, assert_like, assert_same, bend, bent, install, quantized
from torch import nn
from torch.utils.checkpoint import checkpoint

import netfold

ADVICE = r"netfold\.export_onnx or netfold\.freeze"


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def zeroing(graph, inputs):
    """A backend whose kernels, like Inductor's, do not run the model's operators."""
    return lambda *args: [torch.zeros_like(y) for y in graph(*args)]


def test_compile_runs_the_hooks():
    net, by_hand, x = bent()
    compiled = torch.compile(net, backend=zeroing)
    for _ in range(2):
        assert_like(net, by_hand, x)
        assert_same(compiled(x), by_hand(x))
    net.compile(backend=zeroing)
    assert_same(net(x), by_hand(x))


@pytest.mark.parametrize("part", [lambda net: net.a, lambda net: net.a.forward])
@pytest.mark.parametrize("inside", [False, True])
def test_compiling_a_part_runs_the_hooks(part, inside):
    net, _, x = bent()
    install(net, Point.module_post("a"), bend)
    target = (lambda x: part(net)(x)) if inside else part(net)
    assert_same(torch.compile(target, backend="eager")(x), bend(net.wrapped.a(x)))


def test_compiling_a_model_that_holds_a_network_runs_the_hooks():
    net, by_hand, x = bent()
    model = nn.Sequential(nn.Tanh(), net, nn.Tanh())
    assert_same(torch.compile(model, backend="eager")(x), by_hand(x.tanh()).tanh())


def test_fullgraph_raises():
    net, _, x = bent()
    with pytest.raises(Exception, match=ADVICE):
        torch.compile(net, backend="eager", fullgraph=True)(x)


def test_fullgraph_after_a_plain_compile_never_gives_the_float_model():
    net, by_hand, x = bent()
    torch.compile(net.wrapped, backend="eager", fullgraph=True)(x)
    assert_same(torch.compile(net, backend="eager")(x), by_hand(x))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("how", ["wrapper", "method", "function", "forward", "root"])
def test_compiled_parts_of_a_model_run_as_written(how, warm):
    block, x = TwoLayers(), torch.randn(3, 4)
    model = Net(lambda m, x: m.block(x), block=block)
    if how == "wrapper":
        model.block = torch.compile(block, backend=zeroing)
    elif how == "method":
        block.compile(backend=zeroing)
    elif how == "function":
        model.body = torch.compile(model.body, backend=zeroing)
    elif how == "forward":
        block.forward = torch.compile(block.forward, backend=zeroing)
    else:
        model = torch.compile(model, backend=zeroing)
    if warm:
        assert not model(x).any()
    stance = "default"
    if how in ("function", "forward"):
        stance = "force_eager"
        with pytest.raises(netfold.Error, match=stance):
            netfold.wrap(model, x)
    with torch.compiler.set_stance(stance):
        net = netfold.wrap(model, x)
        (relu,) = (node for node in net.graph if node.op == "relu")
        install(net, Point.operator_post(relu.address), bend)
        assert_like(net, lambda x: block.b(bend(block.a(x).relu())), x)
    if stance != "default":
        with pytest.raises(RuntimeError, match="If the model calls compiled functions"):
            net(x)
    assert not model(x).any()


@pytest.mark.parametrize(
    "export",
    [
        lambda net, x: torch.export.export(net, (x,)),
        lambda net, x: torch.export.export(net, (x,), strict=True),
        lambda net, x: torch.export.export(nn.Sequential(net), (x,)),
        lambda net, x: torch.fx.symbolic_trace(net),
        lambda net, x: torch.fx.symbolic_trace(nn.Sequential(net)),
        lambda net, x: torch.jit._script.script(net),
        lambda net, x: torch.jit._script.script(nn.Sequential(net)),
    ],
)
def test_symbolic_tracers_raise_and_leave_the_network_whole(export):
    x = torch.randn(3, 4)
    net = quantized(TwoLayers(), x)
    expected = net(x)
    with pytest.raises(Exception, match=ADVICE):
        export(net, x)
    assert_same(net(x), expected)


@pytest.mark.parametrize("grad", [False, True])
def test_jit_trace_keeps_the_compression(grad):
    x, other = torch.randn(3, 4), torch.randn(5, 4)
    net = quantized(TwoLayers(), x).eval()
    netfold.compress(
        net, {"compression": {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}}
    )
    install(net, Point.module_post("a"), bend)
    file = io.BytesIO()
    with torch.set_grad_enabled(grad):
        net(x)
        torch.jit._serialization.save(torch.jit._trace.trace(net, x), file)
    file.seek(0)
    assert_same(torch.jit._serialization.load(file)(other), net(other))


def test_plain_models_compile_copy_pickle_and_checkpoint_as_before():
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    bent()
    model, x, graphs = TwoLayers(), torch.randn(3, 4, requires_grad=True), []
    expected = model(x)
    gradient = torch.autograd.grad(expected.sum(), x)
    assert_same(torch.compile(model, backend=backend, fullgraph=True)(x), expected)
    assert len(graphs) == 1
    assert_same(torch.export.export(model, (x,), strict=True).module()(x), expected)
    assert_same(torch.fx.symbolic_trace(model)(x), expected)
    assert_same(torch.jit._script.script(model)(x), expected)
    for reentrant in (False, True):

        def run(x, reentrant=reentrant):
            return checkpoint(model, x, use_reentrant=reentrant)

        for each in (run, torch.compile(run, backend="aot_eager", fullgraph=True)):
            x.grad = None
            each(x).sum().backward()
            assert_same(x.grad, gradient[0])
    model.compile(backend=backend, fullgraph=True)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(twin(x), expected)
