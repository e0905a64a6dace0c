"""Batch-norm adaptation, against PyTorch's own estimate on a plain masked copy."""

import copy

import pytest
import torch
from support import assert_same
from torch import nn

import netfold


def config(samples=64):
    adaptation = {"batchnorm_adaptation": {"num_bn_adaptation_samples": samples}}
    sparsity = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.6, "initializer": adaptation}
    return {"compression": sparsity}


def make_model():
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(54, 5), nn.BatchNorm1d(5)),
    ).eval()


def masked_copy(net):
    plain = copy.deepcopy(net.wrapped)
    for hook in net.hooks:
        if hook.name == "mask":
            weight = plain.get_parameter(hook.point.address)
            weight.data = hook.fn(weight.data)
    return plain


def adapted(net, key):
    return net.hooks.get(netfold.InsertionPoint.weight(key), "adapted").named_buffers()[0][1]


@pytest.fixture
def x():
    return torch.randn(64, 3, 5, 5) * 2 + torch.randn(64, 1, 1, 1)


def test_one_batch_gives_pytorchs_estimate_and_training_goes_on_from_it(x):
    model = make_model()
    before = copy.deepcopy(model.state_dict())
    net = netfold.wrap(model, x)
    netfold.compress(net, config(), [x])
    assert_same(model.state_dict(), before)
    plain = masked_copy(net)
    torch.optim.swa_utils.update_bn([x], plain)
    torch.testing.assert_close(net(x), plain(x))

    for each in (net, plain):
        each.train()(x * 3).sum().backward()
        each.eval()
    torch.testing.assert_close(net(x), plain(x))
    torch.testing.assert_close(net.double()(x.double()).float(), plain(x))
    for each in (net, plain.double()):
        each.train()(x.double())
        each.eval()
    torch.testing.assert_close(net(x.double()), plain(x.double()), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("batch", [1, 8])
def test_small_batches_are_pooled_up_to_the_sample_count(x, batch):
    net = netfold.wrap(make_model(), x)
    netfold.compress(net, config(40), x.split(batch))
    variance, mean = torch.var_mean(masked_copy(net)[0](x[:40]), (0, 2, 3))
    torch.testing.assert_close(adapted(net, "1.running_mean"), mean)
    torch.testing.assert_close(adapted(net, "1.running_var"), variance)


def test_folded_norms_and_a_count_of_zero_need_no_data(x):
    netfold.compress(netfold.wrap(make_model(), x), config(0))
    net = netfold.wrap(make_model(), x)
    netfold.fold_batch_norm(net)
    netfold.compress(net, config())
    assert "adapted" not in {hook.name for hook in net.hooks}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda x: None, "needs data"),
        (lambda x: [], "at least 2 samples"),
        (lambda x: [x[:8], x[:8] / 0], r"sample 8 .* NaN or infinity to .*BatchNorm2d"),
        (lambda x: [x[:, :2]], "failed on adaptation sample 0"),
    ],
)
def test_bad_data_changes_nothing(x, data, message):
    net = netfold.wrap(make_model(), x)
    with pytest.raises(netfold.Error, match=message):
        netfold.compress(net, config(), data(x))
    assert len(net.hooks) == 0


def test_an_iterator_serves_until_it_runs_out(x):
    quantization = {"algorithm": "quantization", "initializer": {"range": {"num_init_samples": 8}}}
    both = {"compression": [config(16)["compression"], quantization]}
    net = netfold.wrap(make_model(), x)
    with pytest.raises(netfold.Error, match="iterator and has run out"):
        netfold.compress(net, both, iter(x[:16].split(8)))
    assert len(net.hooks) == 0
    netfold.compress(net, both, iter(x.split(8)))
    assert sum(hook.name == "adapted" for hook in net.hooks) == 4
