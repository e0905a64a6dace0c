import pytest
import torch
import torch.nn.functional as F
import torchvision
from support import MODES, Net, in_mode
from torch import nn

import netfold

VISION = {
    "resnet18": (1_814_073_344, 11_689_512),
    "resnet50": (4_089_184_256, 25_557_032),
    "mobilenet_v2": (300_774_272, 3_504_872),
    "densenet121": (2_834_161_664, 7_978_856),
    "efficientnet_b0": (385_814_752, 5_288_548),
    "swin_t": (4_490_566_656, 28_288_354),
    "vit_b_16": (17_563_828_224, 86_567_656),
}


@pytest.mark.parametrize("name", VISION)
def test_torchvision_models_on_the_meta_device(name):
    with torch.device("meta"):
        model, x = torchvision.models.get_model(name), torch.empty(1, 3, 224, 224)
    for mode in ("train", "inference"):
        with in_mode(model, mode):
            cost = netfold.wrap(model, x).cost()
        assert (cost.macs, cost.parameters) == VISION[name]
        assert cost.flops == 2 * cost.macs
        assert not cost.uncounted


def cell_loop(m, x):
    state = None
    for step in x:
        state = m.cell(step, state)
    return state[0]


LAYERS = {
    "attention": (
        lambda: Net(lambda _, x: F.scaled_dot_product_attention(x, x, x)),
        (1, 12, 64, 64),
        6_291_456,
    ),
    "encoder": (
        lambda: nn.TransformerEncoderLayer(512, 4, 512, batch_first=True),
        (1, 64, 512),
        104_857_600,
    ),
    "lstm": (lambda: nn.LSTM(10, 20), (5, 3, 10), 36_000),
    "lstm_cell": (lambda: Net(cell_loop, cell=nn.LSTMCell(10, 20)), (5, 3, 10), 36_000),
    "transposed": (lambda: nn.ConvTranspose2d(32, 1, 3), (1, 32, 1, 1), 288),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_cost_the_same_in_every_mode(name, mode):
    make, shape, macs = LAYERS[name]
    model = make()
    with in_mode(model, mode):
        cost = netfold.wrap(model, torch.randn(shape)).cost()
    assert cost.macs == macs
    assert not cost.uncounted


@torch.library.custom_op("netfold_test::project", mutates_args=())
def project(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x @ weight.T


def test_a_registered_operator_is_counted_and_quantized():
    model = Net(lambda m, x: project(x, m.w), w=nn.Parameter(torch.randn(5, 4)))
    x = torch.randn(3, 4)
    assert "project" in str(netfold.wrap(model, x).cost().uncounted)
    netfold.register_operator(
        "netfold_test::project",
        "linear",
        weights={"weight": 0},
        activations=["x"],
        macs=lambda arguments, result: result.numel() * arguments["x"].shape[-1],
    )
    net = netfold.wrap(model, x)
    assert (net.cost().macs, len(net.cost().uncounted)) == (60, 0)
    netfold.compress(net, {"compression": {"algorithm": "quantization"}}, [x])
    weight = net.hooks.list(netfold.InsertionPoint.operator_pre("Net/netfold_test::project_0", 1))[
        0
    ].fn
    assert weight.scale.shape == (5,)
