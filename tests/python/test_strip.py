"""A plain model with the stripped weights equals the network without its activation quantizers."""

import copy

import pytest
import torch
from support import Net, algorithm, assert_same, compressed, small_cnn
from torch import nn

import netfold

SPARSITY = algorithm("magnitude_sparsity", sparsity_init=0.5)
QUANTIZATION = algorithm("quantization", weights={"bits": 3})
ADAPTED = {"initializer": {"batchnorm_adaptation": {"num_bn_adaptation_samples": 16}}}


def assert_strips_to_its_weights_effect(net, x):
    for hook in net.hooks.list():
        if hook.name == "quantizer" and hook.fn.axis is None:
            net.hooks.remove(hook.point, hook.name)
    before = copy.deepcopy(net.state_dict())
    plain = copy.deepcopy(net.wrapped).eval()
    original = plain(x)
    plain.load_state_dict(netfold.strip(net))
    assert_same(net.state_dict(), before)
    torch.testing.assert_close(plain(x), net.eval()(x), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(plain(x), original, atol=1e-3)
    return plain


@pytest.mark.parametrize(
    "algorithms",
    [[SPARSITY], [QUANTIZATION], [SPARSITY | ADAPTED, QUANTIZATION], [algorithm("rb_sparsity")]],
    ids=["masks", "rounding", "adapted", "learned"],
)
def test_masks_rounding_statistics_and_biases(algorithms):
    x = torch.randn(16, 3, 6, 6) + 1
    net, _ = compressed(small_cnn(), x, *algorithms)
    for key, parameter in net.named_parameters():
        if key.endswith(".score"):
            parameter.data.normal_()
    plain = assert_strips_to_its_weights_effect(net, x)
    if QUANTIZATION in algorithms:
        assert max(len(row.unique()) for row in plain[3].weight) <= 8


@pytest.mark.parametrize("affine", [True, False])
def test_a_folded_batch_norm_gets_its_trained_shift_back(affine):
    model, x = small_cnn(), torch.randn(16, 3, 6, 6) + 1
    model[4] = model[4] if affine else nn.BatchNorm2d(4, affine=False)
    net = netfold.wrap(model, x)
    assert len(netfold.fold_batch_norm(net)) == 2
    netfold.compress(net, {"compression": QUANTIZATION}, [x])
    for key, parameter in net.named_parameters():
        if key.endswith(".shift"):
            parameter.data += 0.5
    assert_strips_to_its_weights_effect(net, x)


def test_weights_that_are_read_through_views():
    def body(self, x):
        return self.attention(x @ self.turned.t(), x, x * 2)[0]

    turned = nn.Parameter(torch.randn(8, 8))
    model = Net(body, turned=turned, attention=nn.MultiheadAttention(8, 2))
    x = torch.randn(5, 3, 8)
    net, _ = compressed(model, x, SPARSITY, QUANTIZATION | {"bias_correction": False})
    assert_strips_to_its_weights_effect(net, x)


def test_a_computed_weight_has_no_key():
    model = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    net, _ = compressed(model, torch.randn(3, 4), QUANTIZATION)
    with pytest.raises(netfold.Error, match="linear_0 has no key"):
        netfold.strip(net)


def test_an_input_that_comes_from_parameters_is_no_weight():
    def body(self, x):
        return self.b(x) + self.b(self.a(self.table).relu()).sum(0)

    model = Net(body, table=nn.Parameter(torch.randn(2, 4)), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    net, _ = compressed(model, torch.randn(3, 4), QUANTIZATION)
    stripped = netfold.strip(net)
    for key in ("a.weight", "b.weight"):
        assert not torch.equal(stripped[key], model.get_parameter(key))
