"""Each range estimator, against the same estimate from all the values at once."""

import pytest
import torch
from torch import nn

import netfold

TYPES = [
    "min_max",
    "mean_min_max",
    "mixed_min_max",
    "percentile",
    "mean_percentile",
    "threesigma",
    "mse",
]
PERCENTILES = {"min_percentile": 1, "max_percentile": 98}


def skewed(*shape):
    """Heavy tails, and more of them above zero."""
    x = torch.randn(shape) * torch.randn(shape).mul(0.5).exp()
    return torch.where(x > 0, 2 * x, x)


def quantized(model, data, kind, **keys):
    section = {"type": kind, "num_init_samples": 10_000}
    if "percentile" in kind:
        section["params"] = PERCENTILES
    config = {"algorithm": "quantization", "initializer": {"range": section}, **keys}
    net = netfold.wrap(model, data[0])
    statistics = netfold.compress(net, {"compression": config}, data).statistics()["quantization"]
    return net, statistics


def widths(net, port):
    """Of each channel's range, for 8 bits with a zero point."""
    (found,) = (p for name, p in net.named_parameters() if name.endswith(f":{port}.range"))
    return found.detach() * 255 / 128


def rounded(x, low, high, bits):
    step = (high - low) / (2**bits - 1)
    return torch.fake_quantize_per_tensor_affine(x, step, round(-low / step), 0, 2**bits - 1)


def expected_width(kind, rows):
    """`rows` has one for each sample."""
    values = rows.flatten()
    shares = torch.tensor([0.01, 0.98])
    spread = 3 * values.std(correction=0) * torch.tensor([-1, 1])
    low, high = {
        "min_max": values.aminmax(),
        "mean_min_max": (rows.amin(1).mean(), rows.amax(1).mean()),
        "mixed_min_max": (rows.amin(1).mean(), rows.amax(1).mean()),
        "percentile": values.quantile(shares),
        "threesigma": (values.mean() + spread).clamp(*values.aminmax()),
        "mean_percentile": rows.quantile(shares, 1, interpolation="nearest").mean(1),
    }[kind]
    return high - low


@pytest.mark.parametrize("batch", [1, 7, 40])
@pytest.mark.parametrize("kind", TYPES[:-1])
def test_an_activation_range_is_that_of_all_values_in_any_batches(kind, batch):
    torch.manual_seed(0)
    # Later samples are larger, so that the histogram must move.
    x = skewed(40, 3, 20, 20) * torch.linspace(0.1, 30, 40).view(-1, 1, 1, 1)
    net, _ = quantized(nn.Conv2d(3, 2, 1), x.split(batch), kind)
    # A histogram's bins are 1.6% wide at most, and it interpolates.
    tolerance = 2e-3 if kind == "percentile" else 1e-5
    expected = expected_width(kind, x.flatten(1))
    assert widths(net, 0).item() == pytest.approx(expected.item(), rel=tolerance)


@pytest.mark.parametrize("kind", TYPES[:-1])
def test_ranges_for_each_channel(kind):
    torch.manual_seed(0)
    model = nn.Conv2d(3, 4, 15)
    model.weight.data = skewed(4, 3, 15, 15) * torch.tensor([1, 10, 0.1, 3]).view(-1, 1, 1, 1)
    x = skewed(20, 3, 20, 20) * torch.tensor([1, 100, 0.01]).view(-1, 1, 1)
    precision = {"mode": "asymmetric", "per_channel": True}
    net, _ = quantized(model, x.split(1), kind, weights=precision, activations=precision)

    expected = [expected_width(kind, channel.flatten(1)) for channel in x.unbind(1)]
    tolerance = 1e-2 if kind == "percentile" else 1e-5
    torch.testing.assert_close(widths(net, 0), torch.stack(expected), rtol=tolerance, atol=0)
    exact = kind.replace("percentile", "mean_percentile") if kind == "percentile" else kind
    expected = [expected_width(exact, row.view(1, -1)) for row in model.weight.detach()]
    torch.testing.assert_close(widths(net, 1), torch.stack(expected), rtol=1e-5, atol=0)


@pytest.mark.parametrize("bits", [2, 3, 4, 6, 8])
@pytest.mark.parametrize("shape", [torch.relu, torch.tanh, torch.positive])
def test_mse_is_as_good_as_trying_every_range(bits, shape):
    torch.manual_seed(bits)
    x = shape(skewed(8, 4, 64, 64))
    _, statistics = quantized(nn.Conv2d(4, 1, 1), x.split(2), "mse", activations={"bits": bits})
    (row,) = statistics.tables["activations"]

    def error(low, high):
        return (rounded(x, low, high, bits) - x).square().mean().item()

    shares = torch.logspace(-1.5, 0, 16).tolist()
    least = min(error(x.min().item() * a, x.max().item() * b) for a in shares for b in shares)
    found = error(row.values["min"], row.values["max"])
    assert found < 1.15 * least
    snr = 10 * (x.square().mean() / found).log10().item()
    assert row.values["snr_db"] == pytest.approx(snr, abs=0.7)


def test_one_outlier_in_a_million_is_not_clipped_away():
    torch.manual_seed(0)
    x = torch.randn(4, 16, 128, 128)
    x[2, 5, 77, 31] = 5000
    _, statistics = quantized(nn.Conv2d(16, 1, 1), x.split(1), "mse")
    assert statistics.tables["activations"][0].values["max"] > 4000


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("value", [0.0, 3.0, -2.5, 1e-30, 1e30])
def test_constant_data_is_kept(kind, value):
    model = nn.Linear(4, 4, bias=False)
    model.weight.data = torch.eye(4)
    x = torch.full((2, 4), value)
    net, _ = quantized(model, [x], kind, weights={"ignored_scopes": ["*"]})
    torch.testing.assert_close(net(x), x, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"type": "mse", "params": {"max_percentile": 99}}, "max_percentile is only for"),
        ({"type": "percentile", "params": {"min_percentile": 101}}, "params.min_percentile"),
        ({"type": "percentile", "params": {"min_percentile": 99.95}}, "must be below"),
        ({"type": "entropy"}, "mean_percentile"),
    ],
)
def test_bad_keys_are_named(section, cause):
    net = netfold.wrap(nn.Linear(2, 2), torch.ones(1, 2))
    config = {"compression": {"algorithm": "quantization", "initializer": {"range": section}}}
    with pytest.raises(netfold.Error, match=cause):
        netfold.compress(net, config, [torch.ones(1, 2)])
