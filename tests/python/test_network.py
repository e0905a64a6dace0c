"""A network as an nn.Module, and its hooks and algorithms."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from support import RELU, Counter, Point, TwoLayers, assert_same, bend, bent, install, quantized
from torch import nn

import netfold


class Rich(TwoLayers):
    def __init__(self):
        super().__init__()
        self.stack = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.heads = nn.ModuleDict({"a": self.a})
        self.width = 4

    def forward(self, x: torch.Tensor, gain: float = 1.0, *, flag=False):
        return self.stack(super().forward(x)) * gain

    def encode(self, x):
        return self.a(x)

    def twice(self, x):
        return self(self.forward(x))

    def stream(self, x):
        for _ in range(2):
            x = yield self.a(x)

    def __len__(self):
        return 7


@pytest.fixture
def rich():
    model, x = Rich(), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    for scope in ("Linear[a]", "Sequential[stack]/Linear[0]"):
        install(net, Point.operator_post(f"Rich/{scope}/linear_0"), bend)
    return net, model, x


def test_it_shows_the_models_signature_and_attributes(rich):
    net, model, _ = rich
    assert isinstance(net, netfold.Network)
    assert inspect.signature(net.forward) == inspect.signature(model.forward)
    net.width = 5
    assert (net.width, model.width) == (5, 5)
    assert "encode" in dir(net)
    del net.width
    assert not hasattr(net, "width")
    assert isinstance(net.a, nn.Linear)
    assert net.a.weight is model.a.weight is net.get_parameter("a.weight")


def test_methods_and_submodules_run_compressed(rich):
    net, model, x = rich
    expected = bend(model.a(x))
    for call in (net.encode, net.a, net.a.forward, net.get_submodule("a")):
        assert_same(call(x), expected)
    assert_same(net.stack(x), bend(model.stack[0](x)).tanh())
    assert_same(net.stack[0](x), bend(model.stack[0](x)))
    assert_same(net.stack[:1](x), bend(model.stack[0](x)))
    assert_same(net.a.eval()(x), expected)
    assert_same([head(x) for head in net.heads.values()], [expected])
    assert_same({key: head(x) for key, head in net.heads.items()}, {"a": expected})
    assert_same(net.twice(x), net(net(x)))


def test_a_generator_method_runs_compressed(rich):
    net, model, x = rich
    stream = net.stream(x)
    assert_same(next(stream), bend(model.a(x)))
    assert_same(stream.send(-x), bend(model.a(-x)))
    assert list(stream) == []


def test_iterating_a_sequential_network_runs_compressed():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    install(net, Point.module_post("0"), bend)
    first, _ = net
    assert_same(first(x), bend(model[0](x)))
    assert len(net) == 2


def test_members_added_through_the_network_are_the_models(rich):
    net, model, _ = rich
    net.add_module("extra", nn.Linear(4, 4))
    net.register_buffer("count", torch.zeros(1))
    assert net.state_dict().keys() == model.state_dict().keys() >= {"extra.weight", "count"}


def test_state_keys_are_the_models_and_then_the_hooks():
    model, x = TwoLayers(), torch.randn(3, 4)
    net = quantized(model, x)
    keys, own = list(net.state_dict()), list(model.state_dict())
    assert keys[: len(own)] == own
    assert len(keys) > len(own)
    assert all(key.startswith("netfold.") for key in keys[len(own) :])
    assert [key for key, _ in net.named_parameters()] == [
        k for k in keys if not k.endswith("shift")
    ]
    result = net.load_state_dict({**model.state_dict(), "stray": x}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (keys[len(own) :], ["stray"])


def test_a_module_hook_is_owned():
    net, _, x = bent()
    hook = install(net, RELU, nn.BatchNorm1d(4), name="norm")
    assert hook.weight in set(net.parameters())
    assert sum(key.startswith("netfold.norm") for key in net.state_dict()) == 5
    assert net.eval() is net
    assert not (hook.training or net.training or net.wrapped.a.training)
    net.train().double()(x.double()).square().sum().backward()
    assert hook.weight.grad.dtype == torch.float64
    assert hook.num_batches_tracked == 1
    net.hooks.remove(RELU, "norm")
    assert net.state_dict().keys() == net.wrapped.state_dict().keys()


def test_an_optimizer_trains_weights_and_quantizers():
    x, y = torch.randn(16, 4), torch.randn(16, 4)
    net = quantized(TwoLayers(), x)
    before, first = copy.deepcopy(net.state_dict()), (net(x) - y).square().mean()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        (net(x) - y).square().mean().backward()
        optimizer.step()
    assert (net(x) - y).square().mean() < first
    kept = [key for key, value in net.state_dict().items() if value.equal(before[key])]
    assert all(key.endswith(("zero_point", "shift")) for key in kept)


def test_a_move_that_the_quantizers_cannot_follow_moves_nothing():
    net = quantized(TwoLayers(), torch.randn(3, 4))
    with pytest.raises(netfold.Error, match="meta"):
        net.to("meta")
    assert all(p.is_cpu for p in net.parameters())


def test_it_refuses_pickling():
    with pytest.raises(netfold.Error, match=r"netfold\.save.*netfold\.strip"):
        pickle.dumps(bent()[0])


class Attached:
    def __init__(self, log):
        self.log = log

    def __call__(self, x):
        return x + 1

    def on_attach(self, point):
        self.log.append(("attach", point))

    def on_detach(self, point):
        self.log.append(("detach", point))


def test_priorities_replacement_and_callbacks():
    model, x, log = TwoLayers(), torch.randn(3, 4), []
    net = netfold.wrap(model, x)
    install(net, RELU, bend, priority=netfold.Priority.QUANTIZATION)
    hook = install(net, RELU, Attached(log), name="first")
    assert net.hooks.get(RELU, "first") is hook
    assert_same(net(x), model.b(bend(model.a(x).relu() + 1)))
    net.hooks.replace(RELU, "first", torch.cos)
    assert_same(net(x), model.b(bend(model.a(x).relu().cos())))
    assert log == [("attach", RELU), ("detach", RELU)]


def test_a_hook_must_return_a_tensor_or_none():
    net, _, x = bent()
    install(net, RELU, lambda x: 3)
    with pytest.raises(netfold.Error, match="int"):
        net(x)


def test_dropping_a_network_frees_it_and_detaches():
    net, log = quantized(TwoLayers(), torch.randn(3, 4)), []
    install(net, RELU, Attached(log))
    model = weakref.ref(net.wrapped)
    del net
    gc.collect()
    assert model() is None
    assert log[-1] == ("detach", RELU)


@pytest.mark.parametrize("holder", ["function", "module", "model", "on_recorded", "forward_fn"])
def test_a_cycle_through_the_network_is_collected(holder):
    def make():
        held, options = [], {}
        if holder == "on_recorded":
            options[holder] = lambda graph: held.append(None)
        if holder == "forward_fn":
            options[holder] = lambda model, x: (model(x), held)[0]
        net = netfold.wrap(TwoLayers(), torch.randn(3, 4), **options)
        held.append(net)
        if holder == "function":
            install(net, RELU, lambda x: x * len(held))
        elif holder == "module":
            install(net, RELU, nn.PReLU()).held = held
        elif holder == "model":
            net.wrapped.held = held
        net(torch.randn(3, 4))
        return weakref.ref(net.wrapped.a.weight)

    weight = make()
    gc.collect()
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("algorithm", ["magnitude_sparsity", "filter_pruning"])
def test_a_pruned_model_that_holds_its_network_is_collected(algorithm):
    net = netfold.wrap(TwoLayers(), torch.randn(3, 4))
    netfold.compress(net, {"compression": {"algorithm": algorithm}})
    net.wrapped.held = [net]
    model = weakref.ref(net.wrapped)
    del net
    gc.collect()
    gc.collect()
    assert model() is None


class Penalty(netfold.Algorithm):
    steps = 0

    def loss(self):
        return torch.tensor(2.0)

    def step(self):
        self.steps += 1

    def statistics(self):
        return {"steps": self.steps}

    def stage(self):
        return "partial"


class Bender(netfold.AlgorithmBuilder):
    def __init__(self, fails=False):
        self.fails = fails

    def build(self, draft):
        draft.register_insertion_command(netfold.InsertionCommand(RELU, bend))
        if self.fails:
            raise ValueError("no")
        return Penalty()


def test_an_algorithm_written_in_python():
    model, x = TwoLayers(), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    net.register_algorithm(Bender())
    assert_same(net(x), model(x))
    controller = net.commit()
    assert_same(net(x), model.b(bend(model.a(x).relu())))
    controller.scheduler.step()
    controller.scheduler.epoch_step()
    assert (controller.loss(), controller.stage()) == (2, "partial")
    assert controller.statistics()["Bender"].values == {"steps": 1}
    assert [hook.owner for hook in net.hooks] == ["Bender"]


def test_a_failing_builder_installs_nothing():
    net = netfold.wrap(TwoLayers(), torch.randn(3, 4))
    net.register_insertion_command(netfold.InsertionCommand(RELU, Counter()))
    net.register_algorithm(Bender(fails=True))
    with pytest.raises(ValueError, match="no"):
        net.commit()
    assert len(net.hooks) == 0
