"""Float networks through both back ends, against the plain model."""

import random
import threading

import pytest
import torch
import torch.nn.functional as F
from deploy_support import both, call, export, randomize_norms
from support import RELU, Net, Point, TwoLayers, bend, bent, install
from torch import nn

import netfold

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def assert_deploys(model, make, folder, sizes=((2,), (1,), (7,)), net=None, **options):
    """`make(*size)` gives an example. The first size is the one that is captured."""
    example = make(*sizes[0])
    net = net or netfold.wrap(model.eval(), example, record_training=False)
    for deployed in both(net, example, folder, **options):
        for size in sizes:
            given = make(*size)
            torch.testing.assert_close(
                call(deployed, given), call(model, given), rtol=1e-4, atol=1e-5
            )


def images(batch):
    return torch.randn(batch, 4, 6, 7)


def function(body):
    return Net(lambda _, x: body(x))


def written_through_views(x):
    y = x.clone()
    first = y[:, 0]
    y[..., -1] *= 2
    y.transpose(1, 2)[:, 1:3].add_(x.transpose(1, 2)[:, :2])
    y.view(-1).relu_()
    y[:, 2, 1] = 5
    y[:, 3] = x[:, :1, 0]
    return y, first + 1


def filled_piecewise(x):
    y = torch.empty(x.shape[0], 2, 7)
    y[:, 0] = x[:, 0, 0]
    y[:, 1].fill_(x.shape[0])
    scale = torch.tensor([1.0, 2.0])
    scale[1] += x.mean()
    return y * scale[:, None]


def changed_in_shape(x):
    y = x * 2
    y.unsqueeze_(1).transpose_(2, 3)
    return y.sigmoid_() + y.data


ROWS, COLUMNS = torch.tensor([[0, 3], [-1, 1]]), torch.tensor([2, 0])
FUNCTIONS = {
    "writes": written_through_views,
    "piecewise": filled_piecewise,
    "metadata": changed_in_shape,
    "unary": lambda x: [
        f(x)
        for f in (
            *(torch.abs, torch.neg, torch.exp, torch.sin, torch.cos, torch.atan, torch.erf),
            *(torch.floor, torch.ceil, torch.round, torch.sign, torch.square, torch.tanh),
            *(F.relu, F.relu6, F.silu, F.mish, F.gelu, F.selu, F.elu, F.hardswish, F.hardsigmoid),
            *(F.leaky_relu, F.hardtanh, F.softplus, torch.sigmoid, torch.isnan),
        )
    ],
    "positive": lambda x: [
        f(x.abs() + 1) for f in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal)
    ],
    "activations": lambda x: (
        *(F.gelu(x, approximate="tanh"), F.glu(x, 1), x.softmax(1), x.log_softmax(-1)),
        *(x.clamp(min=0.1), x.clamp(-1, 0.5), x.clamp_max(x[:, :1]), F.prelu(x, x.new_ones(4) / 3)),
    ),
    "binary": lambda x: (
        *(1 - x, x.add(x[:, :1], alpha=2), x.sub(3, alpha=2), x / x.shape[0], x**2, 2**x),
        *(x // 0.7, x % 0.7, x.div(0.7, rounding_mode="trunc"), x.maximum(-x), x.addcmul(x, x)),
    ),
    "integers": lambda x: [
        f((x * 5).long())
        for f in (
            *(lambda n: n // 3, lambda n: n % 3, lambda n: n / 2, lambda n: n + 0.5, torch.abs),
            *(
                lambda n: n.div(3, rounding_mode="trunc"),
                lambda n: n.clamp(0, 2),
                lambda n: n < 0.5,
            ),
            *(
                lambda n: n.cumsum(1),
                lambda n: n.diff(prepend=n[..., :1]),
                lambda n: n.int().sum(1),
            ),
        )
    ],
    "logic": lambda x: (
        *((x > 0) & (x <= 1), ~(x < 0) | (x != x[:, :1]), (x >= 0) ^ (x == 0), (x > 1).any(1)),
        *((x > -2).all(-1), torch.where(x > 0, x, 0.5), x.masked_fill(x < 0, -torch.inf)),
        *((x > 0).masked_fill(x > 1, False), (x > 0).sum(2), (x > 0) * (x < 1)),
    ),
    "reductions": lambda x: (
        *(x.sum(), x.sum((1, 3), keepdim=True), x.mean(-1), x.amax((1, 2)), x.max(), *x.min(2)),
        *(x.argmax(1), x.argmin(), x.var(1), x.std((2, 3), correction=0), x.logsumexp(1)),
        *(x.prod(1), F.normalize(x), x.norm(1, -1), *x.topk(2, 2)),
    ),
    "views": lambda x: (
        *(x.view(x.shape[0] * 4, -1), x.flatten(1).t(), x.movedim(1, -1), x.mT, x.unsqueeze(2)),
        *(*x.chunk(3, -1), *x.split([1, 3], 1), *x.unbind(1), x.narrow(2, -4, 2), x[:, 1:, ::2]),
        *(x[:, :1].expand(-1, 3, -1, -1), x[-1], x.unflatten(1, (2, 2)).contiguous(), x.double()),
    ),
    "moves": lambda x: (
        *(torch.cat([x, x[:, :1]], 1), torch.stack([x, -x], -1), x.roll((2, -1), (2, 3))),
        *(x.flip(1, 2), x.repeat(2, 1, 1, 1, 2), x.tril(1), x.triu(), F.pixel_shuffle(x, 2)),
        *(F.channel_shuffle(x, 2), x.index_select(1, COLUMNS), x.gather(1, x.argmax(1, True))),
        *(F.pad(x, (1, 2, 0, -1), value=3), F.pad(x, (1, 1, 2, 0), "reflect")),
        F.pad(x, (1, 1, 2, 0), "replicate"),
    ),
    "indexing": lambda x: (
        *(x[:, ROWS], x[:, ROWS, COLUMNS], x[:, ROWS, :, COLUMNS]),
        x[torch.arange(x.shape[0]), x[:, :, 0, 0].argmax(1)],
    ),
    "factories": lambda x: (
        *(
            torch.zeros_like(x) + x,
            x.new_full((x.shape[0], 2), 1.5),
            torch.arange(1, len(x) + 3, 2.0),
        ),
        torch.ones(x.shape[0], x.shape[0]).tril(),
    ),
    "products": lambda x: (
        *(x @ x.mT, torch.einsum("bchw, bdhw -> bcd", x, x)),
        torch.baddbmm(x[:, 0, :, :1], x[:, 1], x[:, 2].mT, beta=0.5, alpha=2),
    ),
    "pools": lambda x: (
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True)),
        *(F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.max_pool1d(x[:, 0], 2, dilation=2)),
        *(F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 2, 2, 0, True)),
        *(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, (3, 1))),
        *(F.adaptive_avg_pool2d(x, (4, 9)), F.adaptive_max_pool2d(x, 1)),
    ),
    "resizing": lambda x: (
        *(F.interpolate(x, scale_factor=1.5), F.interpolate(x, (12, 14))),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, (9, 5), mode="bilinear", align_corners=True),
        F.interpolate(x, (9, 11), mode="bicubic"),
    ),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x * 2, x, is_causal=True),
        F.scaled_dot_product_attention(x, x, x, x[..., :6] > 0.8, scale=0.2),
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], x[..., :6], enable_gqa=True),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators(name, tmp_path):
    assert_deploys(function(FUNCTIONS[name]), images, tmp_path)


LAYERS = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv2d(4, 6, (2, 3), padding="same", groups=2),
        nn.BatchNorm2d(6),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(4),
        nn.Flatten(2),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 3, 3, dilation=2, bias=False)),
    ),
    "norms": lambda: nn.Sequential(
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm((6, 7), elementwise_affine=False),
        nn.Linear(7, 5),
        nn.RMSNorm(5),
        nn.Dropout(),
    ),
    "encoder": lambda: nn.Sequential(
        nn.Flatten(2), nn.TransformerEncoderLayer(42, 2, 8, batch_first=True)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, tmp_path):
    assert_deploys(randomize_norms(LAYERS[name]()), images, tmp_path)


SEQUENCES = ((2, 7), (1, 1), (4, 19))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_take_any_length(kind, tmp_path):
    model = kind(3, 4, 2, bidirectional=True, batch_first=True, bias=kind is not nn.RNN)
    make = lambda *size: torch.randn(*size, 3)  # noqa: E731
    assert_deploys(model, make, tmp_path, SEQUENCES, sequence_axis=1)


def test_inputs_with_axes_of_their_own(tmp_path):
    def make(batch, length):
        return torch.randn(length, batch, 3), (torch.randn(1, batch, 4), torch.randn(1, batch, 4))

    axes = {"input": (1, 0), "hx.0": (1, None), "hx.1": (1, None)}
    assert_deploys(nn.LSTM(3, 4), make, tmp_path, SEQUENCES, input_axes=axes)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_a_loop_is_unrolled_for_its_length(kind, tmp_path):
    def body(self, x):
        state = None
        for step in x.unbind(1):
            state = self.cell(step, state)
        return state

    model = Net(body, cell=kind(3, 4))
    assert_deploys(model, lambda batch: torch.randn(batch, 5, 3), tmp_path)
    x = torch.randn(2, 5, 3)
    with pytest.raises(netfold.Error, match="sequence length 7.*another path"):
        netfold.freeze(netfold.wrap(model, x), x, sequence_axis=1)


@pytest.mark.parametrize("compiler", ["script", "trace"])
def test_torchscript(compiler, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = nn.Conv2d(4, 2, 3), nn.Linear(20, 3)

        def forward(self, x):
            y = self.conv(x).relu_()
            return self.head(y.view(y.size(0) * y.size(1), -1)) / x.size(0)

    model = (
        torch.jit._script.script(Model())
        if compiler == "script"
        else torch.jit._trace.trace(Model(), images(3))
    )
    assert_deploys(model, images, tmp_path)


def test_random_views_and_writes(tmp_path):
    """Any mixture of views and in-place writes gives what the model gives."""
    views = [
        lambda x: x.transpose(1, -1),
        lambda x: x[..., 1:],
        lambda x: x[:, ::2],
        lambda x: x.unsqueeze(1),
        lambda x: x.chunk(2, -1)[0],
        lambda x: x.detach(),
        lambda x: x + 1,
    ]
    writes = [lambda x: x.mul_(2), lambda x: x.sin_(), lambda x: x.copy_(x.flip(1)), torch.zero_]
    for seed in range(25):

        def body(x, seed=seed):
            chance, tensors = random.Random(seed), [x * 1]
            for _ in range(10):
                tensor = chance.choice(tensors)
                if chance.random() < 0.4:
                    chance.choice(writes)(tensor)
                elif tensor.shape[-1] > 1:
                    tensors.append(chance.choice(views)(tensor))
            return tensors

        assert_deploys(function(body), images, tmp_path, ((2,), (4,)))


def rows(batch):
    return torch.randn(batch, 4)


def test_hooks_are_captured_and_watchers_are_not(tmp_path):
    net, _, _ = bent()
    seen = []
    install(net, RELU, lambda x: seen.append(x.max().item()))
    install(net, Point.weight("a.weight"), bend)
    install(net, Point.module_post("b"), nn.LayerNorm(4))
    assert_deploys(net, rows, tmp_path, net=net)
    assert seen


def test_the_model_and_the_example_stay_as_they_were():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    x = rows(3)
    net = netfold.wrap(model, x)
    before = [tensor.clone() for tensor in (x, torch.get_rng_state(), *model.state_dict().values())]
    program = netfold.freeze(net, x)
    result = program(x)
    after = [x, torch.get_rng_state(), *model.state_dict().values()]
    assert model.training and all(map(torch.equal, before, after))
    nn.init.zeros_(model[1].weight)
    assert torch.equal(program(x), result)


def on_a_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x.sin()))
    thread.start()
    thread.join()
    return x + results[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, r"Net/is_nonzero_0 reads a value"),
        (lambda _, x: x * x.max().item(), r"Net/item_0 reads a value"),
        (lambda _, x: x[x > 0], r"Net/index_0 gives a shape that depends"),
        (
            lambda _, x: x + torch.from_numpy(x.numpy() * 2),
            r"Net/add_0 reads a tensor that differs",
        ),
        (lambda _, x: on_a_thread(x), r"Net/add_0 reads a tensor that differs"),
        (lambda m, x: x + m.count.add_(1), r"Net/add_0 writes into a weight"),
        (lambda _, x: x.as_strided((2,), (1,)), r"Net/as_strided_0 depends on the layout"),
        (lambda _, x: x.relu() if len(x) > 4 else x.tanh(), r"batch size 5.*another path at Net/"),
        (lambda _, x: x.relu() if len(x) > 1 else x.tanh(), r"batch size 1.*another path at Net/"),
        (lambda _, x: x[: len(x) // 2], r"Net/slice_0 gets a number that is not linear"),
        (lambda _, x: x / len(x) ** 0.5, r"Net/div_0 gets other arguments"),
        (lambda _, x: x.view(3, 4), r"the model failed on batch size 2"),
    ],
)
def test_what_one_program_cannot_stand_for(body, message, tmp_path):
    model, x = Net(body), rows(3)
    model.register_buffer("count", torch.zeros(4))
    net = netfold.wrap(model, x)
    with pytest.raises(netfold.Error, match=message):
        netfold.freeze(net, x)
    with pytest.raises(netfold.Error, match=message):
        export(net, x, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir()) and not model.count.any()
    assert not torch.compiler.is_compiling()


def test_fixed_sizes_admit_more(tmp_path):
    model = function(lambda x: x.view(3, 4)[: len(x) // 2] / len(x) ** 0.5)
    assert_deploys(model, rows, tmp_path, ((3,), (3,)), batch_axis=None)


def test_bad_arguments():
    x = rows(3)
    net = netfold.wrap(Net(lambda _, a, b: a + b), (x, x + 1))
    for example, options, message in [
        ((x, x), {}, "one tensor for two inputs"),
        ((x, x + 1), {"sequence_axis": 2}, "no input has the sequence axis 2"),
        ((x, x + 1), {"sequence_axis": 0}, "one axis for the batch and the sequence"),
        ((x, x + 1), {"input_axes": {"input1": (0, None)}}, "no input .*Nearest: input_1"),
        ((x, x + 1), {"input_axes": {"input_1": (1, None)}}, 'axis 1 of "input_1"'),
        ((x, rows(2)), {}, "the model failed on the example"),
    ]:
        with pytest.raises(netfold.Error, match=message):
            netfold.freeze(net, example, **options)
    with pytest.raises(netfold.Error, match="net is a TwoLayers"):
        netfold.freeze(TwoLayers(), x)
    with pytest.raises(netfold.Error, match="forward_fn"):
        netfold.freeze(netfold.wrap(TwoLayers(), x, forward_fn=lambda m, x: m(x) + 1), x)
