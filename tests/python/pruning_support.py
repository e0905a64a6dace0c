"""Steps and checks that the tests of pruning share."""

import torch
from torch import nn

import netfold

EVERYWHERE = {"prune_first_conv": True, "prune_downsample_convs": True}


def pruning(target=0.5, **params):
    share = {} if "pruning_flops_target" in params else {"pruning_target": target}
    return {"algorithm": "filter_pruning", "params": {**EVERYWHERE, **share, **params}}


@torch.no_grad()
def randomize(model):
    """Fresh biases and normalisations are zeros and ones, which would hide a channel that leaks."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point() and tensor.dim() == 1:
            tensor.normal_(0.3, 0.5)
    return model.eval()


def pruned(model, example, target=0.5, *, data=None, **params):
    """The masked network, and the statistics of its pruning."""
    net = netfold.wrap(randomize(model), example)
    controller = netfold.compress(net, {"compression": pruning(target, **params)}, data)
    return net, controller.statistics()["filter_pruning"]


def refuse_masked(group):
    raise AssertionError(f"{group.layers} stay masked: {group.reason}")


@torch.no_grad()
def assert_agree(shrunk, net, *examples):
    for example in examples:
        arguments = example if isinstance(example, tuple) else (example,)
        torch.testing.assert_close(shrunk(*arguments), net(*arguments), rtol=1e-4, atol=1e-4)


def shrink_exactly(net, *examples):
    """Every masked channel must go, and cost() must have foreseen the result."""
    shrunk = netfold.shrink(net, on_masked=refuse_masked)
    assert_agree(shrunk, net, *examples)
    assert shrunk.cost().macs == net.cost().effective_macs
    return shrunk


def shapes(net):
    return {name: tuple(each.shape) for name, each in net.named_parameters()}


def reasons(statistics):
    return " | ".join(row.note for row in statistics.tables["whole"])


def conv(inputs, outputs, kernel=1, **options):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **options)


def images(channels=3, batch=2, size=6):
    return torch.randn(batch, channels, size, size)
