"""Placement in sequence models, bias correction, SmoothQuant and training."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import netfold

MIN_MAX = {"initializer": {"range": {"type": "min_max", "num_init_samples": 10_000}}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def quantize(model, data, **keys):
    net = netfold.wrap(model.eval(), data[0])
    config = {"compression": {"algorithm": "quantization", **keys}}
    return net, netfold.compress(net, config, data).statistics()["quantization"]


def round_activation(x, seen):
    low, high = min(seen.min().item(), 0), max(seen.max().item(), 0)
    step = (high - low) / 255
    return torch.fake_quantize_per_tensor_affine(x, step, round(-low / step), 0, 255)


def round_weight(w, high=127):
    zeros = torch.zeros(len(w), dtype=torch.int)
    steps = w.detach().flatten(1).abs().amax(1) / high
    return torch.fake_quantize_per_channel_affine(w, steps, zeros, 0, -high, high)


def snr(actual, expected):
    return 20 * (expected.norm() / (actual - expected).norm()).log10().item()


class Formula(nn.Module):
    def __init__(self, formula, weight=(6, 8)):
        super().__init__()
        self.formula = formula
        self.w = nn.Parameter(torch.randn(weight))
        self.b = nn.Parameter(torch.randn(6))

    def forward(self, x):
        return self.formula(x, self.w, self.b)


LINEAR_LAYERS = {
    "linear": lambda: nn.Linear(8, 6),
    "linear without bias": lambda: nn.Linear(8, 6, bias=False),
    "addmm": lambda: Formula(lambda x, w, b: torch.addmm(b, x, w.t())),
    "addmm, stored transposed": lambda: Formula(lambda x, w, b: torch.addmm(b, x, w), (8, 6)),
    "matmul and add": lambda: Formula(lambda x, w, b: (x @ w.t()).add_(b)),
}
LAYERS = {
    **{name: (make, (64, 8)) for name, make in LINEAR_LAYERS.items()},
    "conv1d": (lambda: nn.Conv1d(8, 6, 1), (16, 8, 5)),
    "grouped": (lambda: nn.Conv2d(8, 6, 1, groups=2, bias=False), (16, 8, 5, 5)),
    "depthwise": (lambda: nn.Conv2d(8, 16, 3, groups=8, padding=1, padding_mode="circular"), None),
}


@pytest.mark.parametrize("name", LAYERS)
def test_bias_correction_puts_each_channels_mean_back(name):
    make, shape = LAYERS[name]
    model, x = make(), torch.rand(shape or (16, 8, 5, 5)) * 3
    before = copy.deepcopy(model.state_dict())

    def drift(**keys):
        net, statistics = quantize(model, x.split(4), weights={"bits": 3}, **MIN_MAX, **keys)
        # Against the float layer on the rounded input, whose means differ a little from x's.
        error = net(x) - model(round_activation(x, x))
        return error.transpose(0, 1).flatten(1).mean(1).abs().max(), statistics

    corrected, statistics = drift()
    assert statistics.values["corrected_biases"] == 1
    assert corrected < drift(bias_correction=False)[0] / 100
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_product_with_a_factor_is_not_corrected():
    model = Formula(lambda x, w, b: torch.addmm(b, x, w.t(), alpha=0.01))
    x = torch.rand(64, 8)
    net, _ = quantize(model, [x], **MIN_MAX)
    expected = torch.addmm(model.b, round_activation(x, x), round_weight(model.w).t(), alpha=0.01)
    torch.testing.assert_close(net(x), expected)


def test_bias_correction_follows_a_folded_batch_norm():
    model = nn.Sequential(nn.Conv2d(8, 6, 1), nn.BatchNorm2d(6)).eval()
    model[1].running_var.fill_(0.01)
    x = torch.rand(16, 8, 5, 5)
    net = netfold.wrap(model, x)
    netfold.fold_batch_norm(net)
    config = {"compression": {"algorithm": "quantization", "weights": {"bits": 3}, **MIN_MAX}}
    netfold.compress(net, config, [x])
    assert (net(x) - model(round_activation(x, x))).mean((0, 2, 3)).abs().max() < 1e-3


def with_outliers(*shape):
    x = torch.randn(shape)
    x[..., 3] *= 60
    return x


@pytest.mark.parametrize("name", LINEAR_LAYERS)
@pytest.mark.parametrize("alpha", [0.0, 0.5, 0.8])
def test_smooth_quant_equals_the_papers_rescaled_layer(name, alpha):
    model, x = LINEAR_LAYERS[name](), with_outliers(64, 8)
    net, _ = quantize(
        model, x.split(16), smooth_quant={"alpha": alpha}, bias_correction=False, **MIN_MAX
    )
    bias = model(torch.zeros(1, 8)).detach()
    weight = (model(torch.eye(8)) - bias).detach().t()
    factors = x.abs().amax(0) ** alpha / weight.abs().amax(0) ** (1 - alpha)
    expected = (
        round_activation(x / factors, x / factors) @ round_weight(weight * factors).t() + bias
    )
    assert snr(net(x), expected) > 90


class Block(nn.Module):
    """Layer norm with an outlying channel, then attention."""

    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.norm = nn.LayerNorm(32)
        self.norm.weight.data[3] = 80
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))
        for layer in (self.q, self.k, self.v):
            layer.weight.data[:, 3] /= 80

    def forward(self, x):
        h = self.norm(x)
        q, k, v = self.q(h), self.k(h), self.v(h)
        if self.fused:
            return self.out(functional.scaled_dot_product_attention(q, k, v))
        return self.out((q @ k.mT / 32**0.5).softmax(-1) @ v)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("batch", [1, 64])
def test_the_default_recipe_smooths_a_transformer_and_rounds_attention(fused, batch):
    model, data, x = Block(fused), torch.randn(64, 10, 32).split(batch), torch.randn(32, 10, 32)
    net, statistics = quantize(model, data)
    plain, _ = quantize(model, data, smooth_quant=False)
    assert snr(net(x), model(x)) > max(snr(plain(x), model(x)) + 10, 35)

    names = {row.name.split("/")[-1]: row.note for row in statistics.tables["activations"]}
    attention = [f"scaled_dot_product_attention_0:{port}" for port in range(3)]
    products = [f"matmul_{call}:{port}" for call in (0, 1) for port in (0, 1)]
    assert set(names) == {"linear_0:0", *(attention if fused else products)}
    assert statistics.tables["activations"][0].note == "smoothed"
    assert [(row.name, row.note) for row in statistics.tables["float"]] == [
        ("Block/LayerNorm[norm]/layer_norm_0", "normalization needs more than 8 bits")
    ]


@pytest.mark.parametrize("preset", ["mixed", "performance"])
def test_a_state_loads_into_a_network_that_was_calibrated_on_anything(preset):
    model = nn.Sequential(nn.Linear(32, 32), Block(fused=True))
    net, statistics = quantize(model, torch.randn(64, 10, 32).split(8), preset=preset)
    # One sample is not smoothed, and one without negative values gets an unsigned grid.
    other, others = quantize(copy.deepcopy(model), [torch.ones(1, 10, 32)], preset=preset)
    assert statistics.values["smoothed_activations"] > others.values["smoothed_activations"] == 0
    other.load_state_dict(net.state_dict())
    x = torch.randn(4, 10, 32)
    assert other(x).equal(net(x))
    grids = [
        [(h.fn.low, h.fn.high) for h in n.hooks if h.name == "quantizer"] for n in (net, other)
    ]
    assert grids[0] == grids[1]


def test_a_convolutional_network_is_not_smoothed():
    model = nn.Sequential(nn.Conv1d(3, 8, 1), nn.Flatten(), nn.Linear(8, 2))
    model[0].weight.data[0] *= 100
    _, statistics = quantize(model, torch.randn(64, 3, 1).split(8))
    assert statistics.values["smoothed_activations"] == 0


def test_neurons_that_calibration_saw_quiet_are_not_clipped_later():
    def sparse(samples):
        fires = torch.rand(samples, 1, 256) < 0.01
        return 0.05 * torch.randn(samples, 4, 256) + 8 * fires * torch.rand(samples, 4, 256)

    model, x = nn.Linear(256, 16), sparse(200)
    net, _ = quantize(model, sparse(40).split(1), smooth_quant=True)
    assert snr(net(x), model(x)) > 30


def test_weight_snr_is_exact():
    model = nn.Linear(8, 6)
    _, statistics = quantize(model, [torch.randn(4, 8)], weights={"bits": 6})
    (row,) = statistics.tables["weights"]
    assert row.values["snr_db"] == pytest.approx(snr(round_weight(model.weight, 31), model.weight))
    assert row.values["max"] == pytest.approx(model.weight.abs().max().item())


RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 7, num_layers=2, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 7, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(5, 7, num_layers=2),
    "rnn": lambda: nn.RNN(5, 7),
    "lstm_cell": lambda: nn.LSTMCell(5, 7),
    "gru_cell": lambda: nn.GRUCell(5, 7),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", RECURRENT)
def test_fused_recurrent_operators_get_rounded_matrices_and_input(name):
    model = RECURRENT[name]()
    x = torch.randn(9, 5) if "cell" in name else torch.randn(9, 4, 5)
    net, statistics = quantize(model, [x], **MIN_MAX)
    reference = copy.deepcopy(model)
    matrices = [weight for weight in reference.parameters() if weight.dim() == 2]
    for weight in matrices:
        weight.data = round_weight(weight.data)
    assert statistics.values["weight_quantizers"] == len(matrices)
    assert "not its state" in statistics.tables["float"][0].note

    actual, expected = net(x)[0], reference(round_activation(x, x))[0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), [*model.parameters()]),
        torch.autograd.grad(expected.square().sum(), [*reference.parameters()]),
    )


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(5, 7), nn.Linear(7, 7)

    def forward(self, x, step=None):
        h = x.new_zeros(x.size(1), 7)
        for row in x:
            h = torch.tanh(step(row, h) if step else self.a(row) + self.b(h))
        return h


def test_a_folded_loop_has_one_set_of_quantizers_for_any_length():
    model, seen = Loop(), torch.randn(6, 4, 5)
    net, statistics = quantize(model, [seen], bias_correction=False, **MIN_MAX)
    assert statistics.values["weight_quantizers"] == statistics.values["activation_quantizers"] == 2
    states = torch.stack([model(seen[:steps]) for steps in range(1, 6)])

    def step(row, h):
        a = functional.linear(round_activation(row, seen), round_weight(model.a.weight))
        b = functional.linear(round_activation(h, states), round_weight(model.b.weight))
        return (a + model.a.bias) + (b + model.b.bias)

    x = torch.randn(20, 4, 5)
    torch.testing.assert_close(net(x), model(x, step))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3, 4, 4) * torch.tensor([0.1, 1, 10]).view(3, 1, 1))

    def forward(self, x):
        return functional.linear(x, self.w[int(x[0, 0] * 3)])


def test_every_expert_that_calibration_reaches_fits_its_range():
    model = Experts()
    data = [torch.rand(8, 4).index_fill(1, torch.tensor(0), at) for at in (0.1, 0.5, 0.9)]
    net, _ = quantize(model, data)
    assert snr(net(data[2]), model(data[2])) > 35


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_smoothed_network_trains_its_weights_and_ranges(dtype):
    model, x = Block(fused=True).to(dtype), torch.randn(64, 10, 32, dtype=dtype)
    net, statistics = quantize(model, x.split(8))
    assert statistics.values["smoothed_activations"] > 0
    expected = torch.autograd.grad(model(x).square().sum(), model.v.weight)[0]
    y = net.train()(x)
    y.square().sum().backward()
    assert y.dtype == dtype
    assert snr(model.v.weight.grad.float(), expected.float()) > 20
    ranges = [p.grad for name, p in net.named_parameters() if name.endswith(".range")]
    assert all(grad.isfinite().all() and grad.any() for grad in ranges)
