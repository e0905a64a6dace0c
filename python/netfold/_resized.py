"""Copies a model onto other parameters and buffers, which may be smaller than its own."""

import copy
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from netfold import _C
from netfold._state import modules_of


def copy_onto(model: nn.Module, weights: Mapping[str, torch.Tensor]) -> nn.Module:
    """`weights` has a tensor for the first key of each parameter and buffer."""
    modules = modules_of(model)
    memo: dict[int, Any] = {}
    for name, old in _named_weights(model):
        if name in weights:
            memo[id(old)] = _like(old, weights[name])
    for module in modules:
        for value in vars(module).values():
            # A module has a dozen empty tables of hooks, which deepcopy is slow to reproduce.
            if type(value) in (OrderedDict, set) and not value:
                memo[id(value)] = type(value)()
            elif isinstance(value, torch.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    try:
        with torch.no_grad():
            copied = copy.deepcopy(model, memo)
    except Exception as error:
        raise _C.Error(f"[shrink] the model's modules cannot be copied: {error}") from error
    if any(isinstance(module, torch.jit.ScriptModule) for module in modules):
        # TorchScript makes its own copies.
        for name, tensor in _named_weights(copied):
            if name in weights:
                tensor.data = weights[name].data
                tensor.requires_grad_(weights[name].requires_grad)
    for module in modules_of(copied):
        _follow_weights(module)
    return copied


def _named_weights(model: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from model.named_parameters(remove_duplicate=False)
    yield from model.named_buffers(remove_duplicate=False)


def _like(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    if not isinstance(old, nn.Parameter):
        return new
    parameter = nn.Parameter(new, old.requires_grad)
    vars(parameter).update(vars(old))
    return parameter


def _follow_weights(module: nn.Module) -> None:
    """Updates the sizes that PyTorch's own layers keep as attributes."""
    if isinstance(module, torch.jit.ScriptModule):
        return
    weight: torch.Tensor | None = module._parameters.get("weight")
    if isinstance(module, nn.modules.batchnorm._NormBase):
        weight = module.running_mean if weight is None else weight
    if weight is None:
        return
    if isinstance(module, nn.modules.conv._ConvNd):
        if module.groups > 1 and module.groups == module.in_channels:
            rows = 1 if module.transposed else module.out_channels // module.groups
            module.groups = len(weight) // rows
        sizes = len(weight), weight.shape[1] * module.groups
        module.out_channels, module.in_channels = sizes[::-1] if module.transposed else sizes
    elif isinstance(module, nn.Linear) and weight.dim() == 2:
        module.out_features, module.in_features = weight.shape
    elif isinstance(module, nn.Embedding):
        module.embedding_dim = weight.shape[1]
    elif isinstance(module, nn.modules.batchnorm._NormBase):
        module.num_features = len(weight)
    elif isinstance(module, nn.GroupNorm):
        module.num_groups = module.num_groups * len(weight) // module.num_channels
        module.num_channels = len(weight)
    elif isinstance(module, nn.PReLU):
        module.num_parameters = len(weight)
