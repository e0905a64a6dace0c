"""The options, errors and side effects of wrap and compress."""

import copy
import json
import random
import signal
import sys
import threading

import numpy as np
import pytest
import torch
from support import (
    INT8,
    Counter,
    Net,
    Point,
    TwoLayers,
    assert_same,
    bend,
    install,
    linears,
    quantized,
)
from torch import nn

import netfold


def hooked_modules(net):
    return {net.graph[hook.point.address].module for hook in net.hooks}


def test_ignored_and_target_scopes():
    x = torch.randn(3, 4)
    assert hooked_modules(quantized(TwoLayers(), x, ignored_scopes="a")) == {"b"}
    assert hooked_modules(quantized(TwoLayers(), x, target_scopes=["{re}.*\\[a\\].*"])) == {"a"}
    with pytest.raises(netfold.Error, match='"c" matches nothing'):
        netfold.wrap(TwoLayers(), x, ignored_scopes=["c"])


def test_iteration_scopes_and_fold_loops():
    def count(op, model, **options):
        return sum(node.op == op for node in netfold.wrap(model, x, **options).graph)

    def thrice(m, x):
        return m.a(m.a(m.a(x)))

    x, weightless = torch.randn(3, 4), Net(thrice, a=nn.Tanh())
    assert count("tanh", weightless) == 3
    assert count("tanh", weightless, iteration_scopes=nn.Tanh) == 1
    assert count("linear", linears(thrice)) == 1
    assert count("linear", linears(thrice), fold_loops=False) == 3


def test_comparators_split_nodes_by_shape():
    model, examples = nn.Sequential(nn.Tanh()), [torch.randn(2, 4), torch.randn(2, 5)]
    comparators = [netfold.compare_shapes("0")]
    net = netfold.wrap(model, examples[0], more_examples=examples[1:], comparators=comparators)
    assert sum(node.op == "tanh" for node in net.graph) == 2


def test_forward_fn_drives_the_model():
    model, x = linears(lambda m, x: m.a(x)), torch.randn(3, 4)
    net = quantized(model, x, forward_fn=lambda model, x: model.b(model(x)))
    assert hooked_modules(net) == {"a", "b"}
    hook = install(net, Point.operator_pre("Net/Linear[b]/linear_0"), Counter())
    net.b(net(x))
    assert hook.calls == 1


class Box:
    def __init__(self, tensor):
        self.tensor = tensor


def test_wrap_inputs_finds_tensors_in_other_types():
    model, x = linears(lambda m, box: m.a(box.tensor)), torch.randn(3, 4)
    net = netfold.wrap(model, Box(x), wrap_inputs=lambda box, fn: Box(fn(box.tensor)))
    assert [info.shape for info in net.input_infos] == [[3, 4]]
    (point,) = net.insertion_points(metatype="input")
    install(net, point, bend)
    assert_same(net(Box(x)), model.a(bend(x)))


def test_on_recorded_hears_of_each_recording():
    graphs, x = [], torch.randn(3, 4)
    model = linears(lambda m, x, flag=False: m.b(x) if flag else m.a(x))
    net = netfold.wrap(model, x, on_recorded=graphs.append)
    net.record((x, True))
    net.rebuild_graph()
    assert [sum(node.op == "linear" for node in graph) for graph in graphs] == [1, 2, 2]


def test_configurations_and_transform(tmp_path):
    path, model, x = tmp_path / "int8.json", TwoLayers(), torch.randn(8, 4)
    path.write_text(json.dumps(INT8))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.arange(8)), 8)
    expected = quantized(model, x)(x)
    for config in (path, str(path), netfold.Config.load(path), {**INT8, "optimizer": object()}):
        net = netfold.wrap(model, x)
        netfold.compress(net, config, loader, transform=lambda item: item[0])
        assert_same(net(x), expected)


def test_data_that_can_be_read_only_once():
    model, x = TwoLayers(), torch.randn(8, 4)
    net = netfold.wrap(model, x)
    netfold.compress(net, INT8, iter([x]))
    assert_same(net(x), quantized(model, x)(x))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda net, x: netfold.wrap(torch.relu, x), "nn.Module"),
        (lambda net, x: netfold.wrap(net, x), "network already"),
        (lambda net, x: netfold.wrap(net.wrapped, x, more_examples=x), "more_examples"),
        (lambda net, x: netfold.compress(net.wrapped, INT8, [x]), "netfold.wrap"),
        (lambda net, x: netfold.compress(net, INT8, x), r"\[data\]"),
        (lambda net, x: netfold.compress(net, INT8, 3), "iterable"),
        (lambda net, x: netfold.compress(net, INT8, []), "data"),
        (lambda net, x: netfold.compress(net, INT8, [[x, x]]), "transform"),
        (lambda net, x: netfold.compress(net, "missing.json", [x]), "missing.json"),
        (lambda net, x: netfold.compress(net, None, [x]), "path"),
        (lambda net, x: netfold.compress(net, {"compression": {"algorithm": "x"}}), "algorithm"),
        (lambda net, x: net.insertion_points(kind="post"), "operator_post"),
        (lambda net, x: install(net, Point.weight("a.wieght"), bend), "a.weight"),
    ],
)
def test_mistakes_are_netfold_errors(call, text):
    x = torch.randn(3, 4)
    with pytest.raises(netfold.Error, match=text):
        call(netfold.wrap(TwoLayers(), x), x)


def test_the_models_exception_is_the_cause():
    with pytest.raises(netfold.Error, match=r"failed on the example \(float32\[3\]\)") as raised:
        netfold.wrap(Net(lambda m, x: {}["absent"]), torch.randn(3))
    assert isinstance(raised.value.__cause__, KeyError)


class Restless(nn.Module):
    """Its forward changes all that a forward can."""

    def __init__(self):
        super().__init__()
        self.a, self.norm = nn.Linear(4, 4).eval(), nn.BatchNorm1d(4)
        self.register_buffer("total", torch.zeros(()))
        self.plain, self.calls, self.history, self.table = torch.zeros(()), 0, [], {}
        self.then = lambda: None

    def forward(self, x):
        self.total = self.total + 1
        self.plain += 1
        self.calls += 1
        self.history.append(x)
        self.table[self.calls] = x
        self.last = x
        self.register_buffer("added", x)
        self.a.weight.data.clamp_(-0.1, 0.1)
        self.a.bias.data = self.a.bias.data + 1
        x = x.mul_(2) + random.random() + np.random.rand() + torch.rand(())
        self.then()
        return self.a(self.norm(x))


def state_of(model, x):
    tensors = {**model.state_dict(), "plain": model.plain, "x": x, "rng": torch.get_rng_state()}
    return (
        {key: value.tolist() for key, value in tensors.items()},
        [module.training for module in model.modules()],
        (sorted(vars(model)), model.calls, len(model.history), list(model.table)),
        (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
    )


def test_wrap_and_compress_leave_everything_as_it_was():
    model, x = Restless(), torch.randn(3, 4)
    before = state_of(model, x)
    net = quantized(model, x)
    net.record(x)
    net.dummy_forward()
    assert state_of(model, x) == before


@pytest.mark.parametrize("at_call", [1, 2])
@pytest.mark.parametrize("during", ["wrap", "compress"])
def test_ctrl_c_leaves_everything_as_it_was(during, at_call, ctrl_c):
    def interrupt():
        if next(calls) == at_call:
            signal.raise_signal(signal.SIGINT)

    model, x, calls = Restless(), torch.randn(3, 4), iter(range(1, 99))
    net, before = netfold.wrap(model, x), state_of(model, x)
    model.then = interrupt
    with pytest.raises(KeyboardInterrupt):
        netfold.wrap(model, x) if during == "wrap" else netfold.compress(net, INT8, [x] * 3)
    assert state_of(model, x) == before
    assert len(net.hooks) == 0


def test_lazy_modules_are_refused_until_they_have_run():
    model, x = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()), torch.randn(3, 4)
    with pytest.raises(netfold.Error, match=r"0\.weight.*once"):
        netfold.wrap(model, x)
    assert model[0].has_uninitialized_params()
    model(x)
    assert_same(netfold.wrap(model, x)(x), copy.deepcopy(model)(x))


def test_a_forward_that_makes_parameters_is_refused():
    def body(m, x):
        if not hasattr(m, "late"):
            m.late = nn.Linear(4, 4)
        return m.late(x)

    model = Net(body)
    with pytest.raises(netfold.Error, match="late.*once"):
        netfold.wrap(model, torch.randn(3, 4))
    assert list(model.children()) == []


def test_ctrl_c_while_the_model_is_being_restored(monkeypatch, ctrl_c):
    def setstate(state):
        monkeypatch.undo()
        raise KeyboardInterrupt

    model, x = Restless(), torch.randn(3, 4)
    before = state_of(model, x)
    monkeypatch.setattr(random, "setstate", setstate)
    with pytest.raises(KeyboardInterrupt):
        netfold.wrap(model, x)
    assert state_of(model, x) == before


class Caching(nn.Module):
    """Keeps a table with its length beside it, as rotary embeddings do."""

    def __init__(self):
        super().__init__()
        self.a, self.length = nn.Linear(4, 4), 0

    def forward(self, x):
        if len(x) > self.length:
            self.length = len(x)
            self.register_buffer("table", torch.arange(len(x)).cos()[:, None], persistent=False)
        return self.a(x + self.table[: len(x)])


def test_a_lazily_made_table_keeps_its_hooks():
    model, x = Caching(), torch.randn(3, 4)
    by_hand = copy.deepcopy(model)
    net = netfold.wrap(model, x)
    install(net, Point.operator_post("Caching/add_0"), bend)
    by_hand.a.register_forward_pre_hook(lambda _, args: bend(args[0]))
    for given in (x, x, torch.randn(5, 4), x):
        assert_same(net(given), by_hand(given))


def test_long_work_releases_the_gil():
    net = netfold.wrap(nn.Linear(512, 512), torch.randn(1, 512))
    controller = netfold.compress(net, {"compression": {"algorithm": "magnitude_sparsity"}})
    gate, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: (gate.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the thread runs only where the lock is given up.
    try:
        thread.start()
        gate.set()
        for _ in range(100_000):
            if ran:
                break
            controller.statistics()
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_make_example_follows_input_info():
    ids = {"sample_size": [2, 3], "type": "long", "filler": "zeros"}
    (first, second) = netfold.make_example({"input_info": [{"sample_size": [4]}, ids]})
    assert first.equal(torch.ones(4)) and second.dtype == torch.long and not second.any()
    assert netfold.make_example({"input_info": {**ids, "keyword": "ids"}})["ids"].shape == (2, 3)
