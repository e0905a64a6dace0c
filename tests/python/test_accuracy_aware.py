"""The choice of each layer's precision."""

import itertools

import pytest
import torch
from support import Net, algorithm, assert_same
from torch import nn

import netfold

LOUDNESS = {"a": 1, "b": 100, "c": 0.01, "d": 10}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def branches():
    """Four like layers, whose errors reach the output in the ratios of LOUDNESS."""

    def body(self, x):
        parts = zip(LOUDNESS.items(), x.chunk(4, -1), strict=True)
        return sum(getattr(self, name)(part) * factor for (name, factor), part in parts)

    return Net(body, **{name: nn.Linear(64, 64, bias=False) for name in LOUDNESS}).eval()


def samples():
    return torch.randn(64, 256)


def choose(model, data, metric=None, keys=None, **goal):
    net = netfold.wrap(model, data[:1])
    keys = {"weights": {"bits": 4}, "activations": {"bits": 4}, **(keys or {})}
    config = {"compression": algorithm("quantization", accuracy_aware=goal, **keys)}
    controller = netfold.compress(net, config, data.split(8), metric=metric)
    return net, controller.statistics()["quantization"]


def bits_of(statistics):
    rows = statistics.tables["precisions"]
    return {row.name.split("[")[1][0]: row.values.get("bits", 32) for row in rows}


def closeness(model, x):
    expected = model(x).detach()
    return lambda net: 1 - (net(x) - expected).norm() / expected.norm()


def test_layers_are_ranked_by_their_effect_on_the_output():
    _, statistics = choose(branches(), samples(), max_bytes=10**6, allow_float=False)
    assert list(bits_of(statistics).items()) == [(name, 8) for name in "bdac"]
    snr = [row.values["snr_db"] for row in statistics.tables["precisions"]]
    assert [b - a for a, b in itertools.pairwise(snr)] == pytest.approx([20, 20, 40], abs=2)


# A layer has 4,096 weights and as many multiply-adds, and 66 floats in its quantizers.
@pytest.mark.parametrize(
    ("goal", "reached", "bits"),
    [
        ({"max_bytes": 13_400}, 4096 * 3 + 4 * 264, {"b": 8, "d": 8, "a": 4, "c": 4}),
        ({"max_bytes": 28_000}, 4096 * 6.5 + 3 * 264, {"b": 32, "d": 8, "a": 8, "c": 4}),
        ({"max_bit_operations": 4096 * 120}, 4096 * 112, {"b": 8, "d": 4, "a": 4, "c": 4}),
        (
            {"max_bit_operations": 4096 * 135, "bits": [8, 6]},
            4096 * 132,
            {"b": 8, "d": 6, "a": 4, "c": 4},
        ),
    ],
)
def test_a_budget_goes_to_the_most_sensitive(goal, reached, bits):
    net, statistics = choose(branches(), samples(), **goal)
    assert bits_of(statistics) == bits
    cost = net.cost().stored_bytes if "max_bytes" in goal else net.cost().bit_operations
    assert cost == statistics.values["reached"] == reached
    assert statistics.values["goal_met"] == 1
    in_float = [row for row in statistics.tables["float"] if "accuracy_aware" in row.note]
    assert len(in_float) == list(bits.values()).count(32)


def test_the_drop_holds_on_other_data_with_no_layer_raised_in_vain():
    model = branches().train()
    metric = closeness(model, samples())
    net, statistics = choose(model, samples(), metric, max_drop=0.02)
    assert bits_of(statistics) == {"b": 8, "d": 8, "a": 4, "c": 4}
    assert statistics.values["float_metric"] == 1
    assert statistics.values["metric"] == metric(net).item()
    assert 1 - closeness(model, samples())(net) <= 0.02
    assert model.training


def test_a_relative_drop_does_not_depend_on_the_unit():
    model = branches()
    metric = closeness(model, samples())
    goal = {"max_drop": 0.02, "drop_type": "relative"}
    _, statistics = choose(model, samples(), lambda net: 100 * metric(net), **goal)
    assert bits_of(statistics) == {"b": 8, "d": 8, "a": 4, "c": 4}


def test_a_goal_out_of_reach_gives_the_nearest_and_says_so():
    model = branches()
    with pytest.warns(UserWarning, match="cannot meet max_bytes = 100"):
        _, statistics = choose(model, samples(), max_bytes=100)
    assert set(bits_of(statistics).values()) == {4}
    assert statistics.values["goal_met"] == 0

    metric = closeness(model, samples())
    with pytest.warns(UserWarning, match="cannot meet max_drop"):
        _, statistics = choose(model, samples(), metric, max_drop=1e-6, allow_float=False)
    assert set(bits_of(statistics).values()) == {8}
    assert statistics.values["goal_met"] == 0

    with pytest.warns(UserWarning, match="every layer in float"):
        net, _ = choose(model, x := samples(), metric, max_drop=0)
    assert_same(net(x), model(x))


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_made_an_error_changes_nothing():
    net = netfold.wrap(branches(), x := samples())
    config = {"compression": algorithm("quantization", accuracy_aware={"max_bytes": 100})}
    with pytest.raises(UserWarning, match="cannot meet max_bytes"):
        netfold.compress(net, config, [x])
    assert len(net.hooks) == 0


def test_overflow_fix_still_holds_on_a_higher_rung():
    keys = {"overflow_fix": "enable"}
    _, statistics = choose(branches(), samples(), keys=keys, max_bytes=10**6, allow_float=False)
    assert {row.values["bits"] for row in statistics.tables["weights"]} == {7}
    assert {row.values["bits"] for row in statistics.tables["activations"]} == {8}


def test_the_choice_is_reconstructed_and_saved(tmp_path):
    model, x = branches(), samples()
    keys = {"reconstruction": {"iterations": 5}}
    net, statistics = choose(model, x, closeness(model, x), keys, max_drop=0.02)
    assert statistics.tables["blocks"]
    netfold.save(net, tmp_path / "net.safetensors")
    loaded, controller = netfold.load(branches(), tmp_path / "net.safetensors")
    assert_same(loaded(x), net(x))
    assert controller.statistics()["quantization"].values == statistics.values


def test_a_metric_that_fails_changes_nothing():
    model, x = branches(), samples()
    config = {"compression": algorithm("quantization", accuracy_aware={"max_drop": 0.1})}
    net = netfold.wrap(model, x)
    scores = iter([1.0])
    with pytest.raises(netfold.Error, match="max_drop needs a metric"):
        netfold.compress(net, config, [x])
    with pytest.raises(netfold.Error, match="the metric is nan"):
        netfold.compress(net, config, [x], metric=lambda _: float("nan"))
    with pytest.raises(ZeroDivisionError):
        netfold.compress(net, config, [x], metric=lambda _: 1 / next(scores, 0))
    assert list(net.hooks) == []
    assert_same(net(x), model(x))
