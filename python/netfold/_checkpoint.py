"""Saves a network, loads it, or leaves it behind."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from netfold import _C, _bound, _torch
from netfold._api import check_model, check_network
from netfold._containers import WrapInputs
from netfold._model import Adapter
from netfold._network import Network


def save(net: Network, path: str | os.PathLike[str], *, skip_custom: bool = False) -> None:
    """Writes the weights, graph, hooks and schedules to one safetensors file, all or nothing.

    Args:
        skip_custom: Leaves out hooks and algorithms of your own. Otherwise they are an error.
    """
    check_network(net, "save")
    _C.save(net._core, path, skip_custom)


def load(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    comparators: Sequence[_C.Comparator] = (),
    forward_fn: Callable[..., Any] | None = None,
    wrap_inputs: WrapInputs | None = None,
    on_recorded: Callable[[_C.Graph], None] | None = None,
) -> tuple[Network, _C.Controller]:
    """Gives the model the file's weights, and returns the saved network and its controller.

    The model is not run, and after an error it is as it was. A shrunk network runs on a copy of the
    model. The options are those of `wrap` that are code, and so cannot be in a file.
    """
    model = _bound.unbind(model)
    check_model(model, "load")
    _torch.install()
    listener = functools.partial(on_recorded) if on_recorded else None
    adapter = Adapter(model, forward_fn, wrap_inputs, listener)
    adapter, core, controller = _C.load(
        adapter, path, list(comparators), weakref.proxy(listener) if listener else None
    )
    return Network._present(adapter, core), controller


def strip(net: Network) -> dict[str, torch.Tensor]:
    """A state dict for the plain model, with masks, rounding and adapted statistics applied."""
    check_network(net, "strip")
    stripped = _C.strip(net._core)
    state: dict[str, torch.Tensor] = net.wrapped.state_dict()
    state.update({key: tensor for key, tensor in stripped.items() if key in state})
    return state
