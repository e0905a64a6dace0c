"""Block reconstruction, and the block runner beneath it."""

import copy
import os
import signal

import pytest
import torch
import transformers
from support import Net, algorithm, assert_same
from torch import nn
from torch.nn import functional

import netfold


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        out = self.b(self.a(x).relu_())
        out += x
        return out.relu_()


def resnet():
    head = (nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5))
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), Residual(), Residual(), *head).eval()


def images(count):
    """Smooth, since rounding errors can cancel only between inputs that are alike."""
    return functional.interpolate(torch.randn(count, 3, 3, 3), 8, mode="bilinear")


def low_bits(reconstruction, **keys):
    keys = {"weights": {"bits": 3}, "activations": {"bits": 6}, **keys}
    return algorithm("quantization", reconstruction=reconstruction, **keys)


def compress(model, data, *algorithms):
    net = netfold.wrap(model, data[0])
    controller = netfold.compress(net, {"compression": [*algorithms]}, data)
    return net, controller.statistics()["quantization"].tables.get("blocks")


def snr(actual, expected):
    return 20 * (expected.norm() / (actual - expected).norm()).log10().item()


def test_it_beats_nearest_rounding_on_new_data_and_leaves_the_model_alone():
    model, data, x = resnet(), images(128).split(8), images(64)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    nearest, _ = compress(model, data, low_bits(False))
    learned, blocks = compress(model, data, low_bits({"iterations": 150}))
    assert snr(learned(x), model(x)) > snr(nearest(x), model(x)) + 3
    assert [row.name for row in blocks] == [block.output for block in learned.blocks()]
    assert_same(model.state_dict(), state)
    assert_same(torch.get_rng_state(), generator)
    assert all(parameter.grad is None for parameter in learned.parameters())


def test_each_weight_ends_on_one_of_its_two_levels():
    model = nn.Sequential(nn.Linear(32, 16)).eval()
    data = (torch.randn(64, 4) @ torch.randn(4, 32)).split(8)
    extremes = {"range": {"type": "min_max"}}
    net, _ = compress(model, data, low_bits({"iterations": 100}, initializer=extremes))
    step = model[0].weight.abs().amax(1, keepdim=True) / 3
    exact, levels = model[0].weight / step, netfold.strip(net)["0.weight"] / step
    torch.testing.assert_close(levels, levels.round())
    assert ((levels - exact).abs() < 1).all()
    assert (levels.round() != exact.round()).any()


def test_learned_steps_gain_where_only_activations_are_coarse():
    model, data, x = resnet(), images(128).split(8), images(64)
    keys = {"weights": {"bits": 8}, "activations": {"bits": 3}}
    keys["initializer"] = {"range": {"type": "min_max"}}
    nearest, _ = compress(model, data, low_bits(False, **keys))
    learned, _ = compress(model, data, low_bits({"iterations": 100}, **keys))
    assert snr(learned(x), model(x)) > snr(nearest(x), model(x)) + 2


def recurrent(self, x):
    h = x.new_zeros(len(x), 8)
    for step in x.unbind(1):
        h = (self.a(step) + self.b(h)).tanh()
    return self.c(h)


def long_skip(self, x):
    first = self.a(x).relu()
    x = self.b(self.b(first).relu() + first).relu()
    x[..., :2] *= 2
    return self.c(torch.cat([x[..., :4], first[..., 4:]], -1))


def branches(self, x):
    x = self.a(x).relu()
    return self.c(self.b(x) if x.sum(0)[0, 0] > x.sum(0)[1, 0] else x)


def routes(self, x):
    chosen = (x[..., 0] > 0).nonzero(as_tuple=True)
    y = self.a(x)
    return self.c(y.index_put(chosen, self.b(y[chosen])))


def three_layers(body):
    return Net(body, a=nn.Linear(8, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 8)).eval()


def sequences():
    return [torch.randn(size, length, 8) for size, length in [(4, 5)] * 5 + [(3, 7), (1, 2)]]


def gpt2():
    sizes = {"n_layer": 2, "n_embd": 16, "n_head": 2, "vocab_size": 40}
    body = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    )
    return Net(
        lambda self, *args: self.gpt(args[0], attention_mask=args[1]).logits, gpt=body
    ).eval()


def padded_tokens():
    masks = [torch.arange(6) < torch.tensor([[6], [length]]) for length in (6, 4, 6, 3)]
    return [(torch.randint(40, (2, 6)), mask.long()) for mask in masks]


MODELS = {
    "residual": lambda: (resnet(), images(20).split(8)),
    "loop": lambda: (three_layers(recurrent), sequences()),
    "long skip and a write through a view": lambda: (three_layers(long_skip), sequences()),
    "branch on a value": lambda: (three_layers(branches), sequences()),
    "fused encoder": lambda: (nn.TransformerEncoderLayer(8, 2, 16).eval(), sequences()),
    "padded language model": lambda: (gpt2(), padded_tokens()),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_last_block_run_alone_gives_what_the_whole_network_gives(name):
    model, data = MODELS[name]()
    net, blocks = compress(model, data, low_bits({"iterations": 3}))

    def outputs(run):
        calls = [item if isinstance(item, tuple) else (item,) for item in data]
        return torch.cat([run(*call).flatten() for call in calls])

    with torch.no_grad():
        assert blocks[-1].values["snr_db"] == pytest.approx(
            snr(outputs(net), outputs(model)), abs=0.01
        )
    assert all(row.values["snr_db"] >= row.values["nearest_snr_db"] for row in blocks)


def test_shapes_that_follow_values_are_reconstructed():
    _, blocks = compress(three_layers(routes), sequences(), low_bits({"iterations": 50}))
    assert all(row.values["snr_db"] > row.values["nearest_snr_db"] for row in blocks)


def test_the_seed_decides_and_the_cache_does_not(tmp_path):
    model, data = resnet(), images(32).split(4)

    def state(**keys):
        return compress(model, data, low_bits({"iterations": 20, **keys}))[0].state_dict()

    first = state()
    with torch.inference_mode():
        assert_same(state(cache={"memory_mb": 0, "directory": str(tmp_path)}), first)
    assert list(tmp_path.iterdir()) == []
    other = state(seed=1)
    assert any(not other[key].equal(first[key]) for key in first)


def test_it_resumes_by_block(tmp_path):
    model, data = resnet(), images(32).split(4)
    config = low_bits({"iterations": 20, "resume_directory": str(tmp_path / "blocks")})
    whole, blocks = compress(model, data, config)
    files = sorted((tmp_path / "blocks").iterdir())
    assert len(files) == len(blocks) == 4
    for file in files[2:]:
        file.unlink()
    resumed, blocks = compress(model, data, config)
    assert [row.note for row in blocks] == ["resumed", "resumed", "", ""]
    assert_same(resumed.state_dict(), whole.state_dict())

    kept = [file.read_bytes() for file in files]
    for arguments in (
        (resnet(), data, config),
        (model, [20 * each for each in data], config),
        (model, data[::-1], config),
        (model, data, {**config, "weights": {"bits": 3, "signed": False}}),
        (model, data, {**config, "initializer": {"range": {"type": "mean_min_max"}}}),
    ):
        with pytest.raises(netfold.Error, match=r"block_0\.safetensors comes from other weights"):
            compress(*arguments)
    assert [file.read_bytes() for file in files] == kept


def test_an_interrupt_stops_it_and_changes_nothing(ctrl_c):
    model, batches = resnet(), images(8).split(4)

    class Data:
        def __iter__(self):
            yield from batches
            signal.setitimer(signal.ITIMER_REAL, 0.5)

    net = netfold.wrap(model, batches[0])
    before = signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            netfold.compress(net, {"compression": low_bits({"iterations": 10**9})}, Data())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert list(net.hooks) == []


def test_masks_hold_when_they_grow():
    model, data = resnet(), images(32).split(4)
    steps = {
        "schedule": "multistep",
        "multistep_steps": [1],
        "multistep_sparsity_levels": [0.2, 0.6],
    }
    net = netfold.wrap(model, data[0])
    config = [algorithm("magnitude_sparsity", steps), low_bits({"iterations": 30})]
    controller = netfold.compress(net, {"compression": config}, data)
    for _ in range(2):
        controller.scheduler.epoch_step()
    weights = netfold.strip(net)
    masks = [hook for hook in net.hooks if hook.name == "mask"]
    assert masks
    for mask in masks:
        weight = weights[mask.point.address]
        assert not weight[mask.fn(torch.ones_like(weight)) == 0].any()


def test_the_result_is_saved_copied_and_frozen(tmp_path):
    model, data, x = resnet(), images(32).split(4), images(8)
    net, blocks = compress(model, data, low_bits({"iterations": 30}, activations={"bits": 8}))
    netfold.save(net, tmp_path / "net.safetensors")
    loaded, controller = netfold.load(resnet(), tmp_path / "net.safetensors")
    assert_same(loaded(x), net(x))
    assert_same(copy.deepcopy(net)(x), net(x))
    rows = controller.statistics()["quantization"].tables["blocks"]
    assert [row.values for row in rows] == [row.values for row in blocks]
    assert snr(netfold.freeze(net, x)(x), net(x)) > 40


def test_a_reconstructed_network_shrinks():
    layers = (nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    pruning = algorithm("filter_pruning", {"pruning_target": 0.5}, pruning_init=0.5)
    data = sequences()
    net, _ = compress(nn.Sequential(*layers).eval(), data, pruning, low_bits({"iterations": 30}))
    small = netfold.shrink(net)
    assert small.cost().macs < net.cost().macs
    torch.testing.assert_close(small(data[0]), net(data[0]))


def test_bad_input_is_named(tmp_path):
    model, data = resnet(), [images(4), images(4), images(4) / 0]
    short = {"range": {"num_init_samples": 4}}
    with pytest.raises(netfold.Error, match="sample 8 has NaN or infinity"):
        compress(model, data, low_bits(True, initializer=short))
    with pytest.raises(netfold.Error, match=r"cache\.directory names no folder"):
        compress(model, data, low_bits({"cache": {"directory": str(tmp_path / "none")}}))
    weights_only = low_bits(True, activations={"ignored_scopes": "*"})
    with pytest.raises(netfold.Error, match="needs data"):
        netfold.compress(netfold.wrap(model, data[0]), {"compression": weights_only})
