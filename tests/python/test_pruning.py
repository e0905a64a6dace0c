"""What filter_pruning removes, and when."""

import copy
import re
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from pruning_support import (
    conv,
    images,
    pruned,
    pruning,
    reasons,
    refuse_masked,
    shapes,
    shrink_exactly,
)
from support import Net, Point
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import netfold

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import pruning_sweep  # noqa: E402

X = torch.randn(16, 6, generator=torch.Generator().manual_seed(1))


def mlp(*widths):
    sizes = [6, *widths, 3]
    layers = [nn.Linear(*pair) for pair in zip(sizes, sizes[1:], strict=False)]
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.Tanh())))[:-1]


def start(model, example=X, data=None, init=0.0, **params):
    net = netfold.wrap(model, example)
    config = {"compression": {**pruning(**params), "pruning_init": init}}
    return net, netfold.compress(net, config, data)


def kept(net, weight="0.weight"):
    """Found from what the mask does, as the indices of the rows that it lets through."""
    mask = net.hooks.get(Point.weight(weight), "channel_mask")
    return (
        mask(torch.ones_like(net.get_parameter(weight))).flatten(1).any(1).nonzero()[:, 0].tolist()
    )


def best(scores, count):
    return sorted(scores.topk(count).indices.tolist())


def widths(controller):
    return [
        row.values["kept"] for row in controller.statistics()["filter_pruning"].tables["layers"]
    ]


@pytest.mark.parametrize(
    ("importance", "score"),
    [
        ("L1", lambda w: w.abs().sum(1)),
        ("L2", lambda w: w.norm(dim=1)),
        ("geometric_median", lambda w: (w[:, None] - w).norm(dim=2).sum(1)),
    ],
)
def test_the_least_important_filters_go(importance, score):
    model = mlp(24)
    model[0].weight.data = model[0].weight.data.pow(3) * 10 + 0.2
    before = copy.deepcopy(model.state_dict())
    net, _ = start(model, filter_importance=importance)
    assert kept(net) == best(score(model[0].weight) * score(model[2].weight.T), 12)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_each_layer_of_a_group_has_an_equal_say():
    model = Net(
        lambda m, x: m.c(m.a(x) + m.b(x)),
        a=nn.Linear(6, 16),
        b=nn.Linear(6, 16),
        c=nn.Linear(16, 2),
    )
    model.b.weight.data *= 1000
    a, b = (each.weight.norm(dim=1) for each in (model.a, model.b))
    net, _ = start(model)
    scores = (a / a.mean() + b / b.mean()) * model.c.weight.norm(dim=0)
    assert kept(net, "a.weight") == kept(net, "b.weight") == best(scores, 8)


def test_taylor_ranks_by_the_change_in_a_returned_loss():
    model = Net(
        lambda m, x: m.b(m.a(x).tanh()).square().sum(), a=nn.Linear(6, 16), b=nn.Linear(16, 3)
    )
    hidden = model.a(X).tanh()
    (gradient,) = torch.autograd.grad(model.b(hidden).square().sum(), hidden)
    with torch.no_grad():
        net, _ = start(model.requires_grad_(False), data=X.split(4), filter_importance="taylor")
    assert kept(net, "a.weight") == best((hidden * gradient).square().sum(0), 8)
    assert all(each.grad is None for each in model.parameters())


def test_taylor_without_a_loss_ranks_by_the_change_in_the_outputs():
    model = mlp(16)
    model[2].weight.data[:, ::2] *= 0.01
    state = torch.get_rng_state()
    net, _ = start(model, data=[X], filter_importance="taylor")
    assert kept(net) == list(range(1, 16, 2))
    assert torch.equal(torch.get_rng_state(), state)


def test_taylor_follows_the_gradients_of_training():
    model = mlp(16)
    net, controller = start(model, data=[X], filter_importance="taylor", num_init_steps=1)
    controller.scheduler.epoch_step()
    scores = 0
    for batch in X.split(4):
        net.zero_grad()
        net(batch)[:, 0].exp().sum().backward()
        scores += (model[2].weight * model[2].weight.grad).sum(0).square()
        controller.scheduler.step()
    controller.scheduler.epoch_step()
    assert kept(net) == best(scores, 8)


@pytest.mark.parametrize(
    ("data", "message"), [(None, "needs data"), ([], "is empty"), ([X, X / 0], "sample 16")]
)
def test_taylor_refuses_bad_data(data, message):
    net = netfold.wrap(mlp(8), X)
    with pytest.raises(netfold.Error, match=message):
        netfold.compress(net, {"compression": pruning(filter_importance="taylor")}, data)
    assert len(net.hooks) == 0


@pytest.mark.parametrize(
    ("width", "target", "left"),
    [(20, 0.25, 15), (64, 0.3, 48), (58, 0.3, 40), (64, 0.99, 8), (4, 0.99, 1)],
)
def test_wide_layers_keep_a_multiple_of_eight(width, target, left):
    assert widths(start(mlp(width), target=target)[1]) == [left]


def test_all_weights_ranks_across_layers():
    model = mlp(16, 16)
    model[2].weight.data[:12] *= 1e-3
    assert widths(start(model, target=0.375)[1]) == [10, 10]
    assert widths(start(model, target=0.375, all_weights=True)[1]) == [16, 4]


def flops(model, example):
    with FlopCounterMode(display=False) as counter:
        model(example)
    return counter.get_total_flops()


@pytest.mark.parametrize("target", [0.1, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("all_weights", [False, True])
def test_a_mac_budget_is_met_closely(target, all_weights):
    model = mlp(64, 128, 96, 48)
    net, controller = start(model, pruning_flops_target=target, all_weights=all_weights)
    removed = 1 - flops(shrink_exactly(net, X).wrapped, X) / flops(model, X)
    assert target <= removed < target + 0.02
    assert controller.statistics()["filter_pruning"].values["macs_removed"] == pytest.approx(
        removed
    )


def test_a_budget_out_of_reach_gives_the_reachable_one():
    model = nn.Sequential(nn.Linear(6, 10), nn.LayerNorm(10), nn.Linear(10, 4), nn.Linear(4, 2))
    net = netfold.wrap(model, X)
    with pytest.raises(netfold.Error, match="normalises across them") as caught:
        netfold.compress(net, {"compression": pruning(pruning_flops_target=0.5, pruning_steps=9)})
    assert len(net.hooks) == 0
    reachable = float(re.search(r"At most ([\d.]+)", str(caught.value))[1])
    assert reachable == pytest.approx(3 * (10 + 2) / (60 + 40 + 8), abs=1e-3)
    assert widths(start(model, pruning_flops_target=reachable)[1]) == [1]


@pytest.mark.parametrize(
    ("params", "levels"),
    [
        ({}, [0.8, 0.8]),
        ({"schedule": "baseline", "num_init_steps": 2}, [0.2, 0.2, 0.8, 0.8]),
        ({"schedule": "exponential", "pruning_steps": 2}, [0.2, 0.6, 0.8, 0.8]),
        ({"pruning_steps": 2, "num_init_steps": 1}, [0.2, 0.2, 0.6, 0.8]),
    ],
)
def test_schedules(params, levels):
    net, controller = start(mlp(20), target=0.8, init=0.2, **params)
    assert len(kept(net)) == round(20 * (1 - levels[0]))
    for level in levels:
        before = set(kept(net))
        nn.init.normal_(net.wrapped[0].weight)
        controller.scheduler.epoch_step()
        assert controller.statistics()["filter_pruning"].values["level"] == pytest.approx(level)
        assert controller.stage() == ("full" if level == 0.8 else "partial")
        assert len(kept(net)) == round(20 * (1 - level))
        assert set(kept(net)) <= before


def test_a_loaded_state_brings_its_channels():
    first, _ = start(mlp(20), target=0.8, init=0.5, num_init_steps=1)
    second, controller = start(mlp(20), target=0.8, num_init_steps=1)
    assert controller.stage() == "uncompressed"
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(X), first(X))
    assert shapes(shrink_exactly(second, X))["0.weight"] == (10, 6)


@pytest.mark.parametrize(
    ("params", "left", "why"),
    [
        ({}, [8, 8, 4], "prune_first_conv is false"),
        ({"prune_first_conv": True}, [4, 8, 4], "prune_downsample_convs is false"),
        ({"prune_downsample_convs": True}, [8, 4, 4], "prune_first_conv is false"),
    ],
)
def test_first_and_strided_convolutions_stay_by_default(params, left, why):
    layers = [
        conv(3, 8, stride=2),
        conv(8, 8, stride=2),
        conv(8, 8),
        conv(8, 8, stride=2, groups=8),
    ]
    net = netfold.wrap(nn.Sequential(*layers, conv(8, 2)), images())
    config = {"compression": {"algorithm": "filter_pruning", "params": params}}
    assert why in reasons(netfold.compress(net, config).statistics()["filter_pruning"])
    found = shapes(shrink_exactly(net, images()))
    assert [found[f"{i}.weight"][0] for i in range(3)] == left


def test_selectors_choose_whose_filters_go():
    net = netfold.wrap(mlp(8, 8, 8), X)
    sections = [{**pruning(0.25), "target_scopes": "0"}, {**pruning(0.5), "target_scopes": "4"}]
    netfold.compress(net, {"compression": sections})
    found = shapes(shrink_exactly(net, X))
    assert [found[f"{i}.weight"] for i in (0, 2, 4, 6)] == [(6, 6), (8, 6), (4, 8), (3, 4)]


def test_parts_that_cannot_stay_equal_are_left_whole():
    def body(m, x):
        left, right = m.a(x).chunk(2, 1)
        return left, m.b(right)

    _, statistics = pruned(Net(body, a=nn.Linear(6, 8), b=nn.Linear(4, 2)), X)
    assert statistics.values["groups"] == 0
    assert "chunk_0 needs parts of equal size" in reasons(statistics)


@pytest.mark.parametrize(
    ("model", "section", "message"),
    [
        (nn.Tanh(), pruning(), "finds no convolution"),
        (mlp(8), {**pruning(0.2), "pruning_init": 0.3}, "pruning_init is above the target"),
        (mlp(8), pruning(pruning_flops_target=0.2, pruning_target=0.2), "cannot be given together"),
        (mlp(8), pruning(schedule="baseline", pruning_steps=3), "only to the exponential"),
    ],
)
def test_refusals(model, section, message):
    with pytest.raises(netfold.Error, match=message):
        netfold.compress(netfold.wrap(model, X), {"compression": section})


def test_weights_that_are_not_finite_are_named():
    model = mlp(8)
    model[0].weight.data[0, 0] = torch.nan
    with pytest.raises(netfold.Error, match='"0.weight" holds NaN'):
        start(model)


def test_a_long_chain_of_concatenations_and_splits():
    def body(m, x):
        x = m.a(x)
        for _ in range(300):
            x = F.relu(torch.cat([x[:, 1:], x.narrow(1, 0, 1)], 1))
        return m.b(x)

    net, statistics = pruned(Net(body, a=nn.Linear(6, 8), b=nn.Linear(8, 2)), X)
    assert "one of them alone" in reasons(statistics)
    shrink_exactly(net, X)


@pytest.mark.parametrize(
    "name", ["classification/shufflenet_v2_x0_5", *pruning_sweep.NAMES[-3:], "transformers/t5"]
)
def test_models_of_the_sweep(name):
    assert pruning_sweep.check(pruning_sweep.prepare(name)).removed >= 0.3


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", ["GPT2", "Llama"])
def test_a_shrunk_decoder_generates_with_its_cache(family, attention):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    more = {"num_key_value_heads": 2, "intermediate_size": 64} if family == "Llama" else {}
    config = getattr(transformers, f"{family}Config")(**sizes, **more, initializer_range=0.3)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    ids = torch.randint(3, 50, (2, 6))
    net, _ = pruned(model, {"input_ids": ids})
    shrunk = netfold.shrink(net, on_masked=refuse_masked)
    assert [
        shape for key, shape in shapes(shrunk).items() if re.search("attn.[co]_proj.weight", key)
    ] == [(16, 32) if family == "GPT2" else (32, 16)] * 2
    assert shrunk.cost().macs == net.cost().effective_macs
    options = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0, "output_logits": True}
    small, masked = (
        n.generate(ids, return_dict_in_generate=True, **options) for n in (shrunk, net)
    )
    torch.testing.assert_close(small.logits, masked.logits, rtol=1e-4, atol=1e-4)
