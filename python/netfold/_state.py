"""Undoes what a forward changes in Python objects. The core undoes writes to weights."""

import random
import sys
from collections.abc import Callable
from operator import is_
from typing import Any

import torch
from torch import nn

from netfold import _C

_BOOKKEEPING = frozenset(vars(nn.Module())) - {
    "_parameters",
    "_buffers",
    "_modules",
    "_non_persistent_buffers_set",
}


def modules_of(root: nn.Module) -> list[nn.Module]:
    """As `root.modules()`, several times faster, and with shared modules once for each path."""
    modules = [root]
    for module in modules:
        if module._modules:
            modules += [child for child in module._modules.values() if child is not None]
    return modules


class SavedState:
    """Each module's attributes, what its lists, dicts, sets and plain tensors hold, and the
    generators of `random` and NumPy. Objects further down are not copied."""

    def __init__(self, root: nn.Module) -> None:
        self._scripts: list[Callable[[], None]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, int, torch.Tensor]] = []
        self._members: list[tuple[Any, int]] = []
        for module in modules_of(root):
            if isinstance(module, torch.jit.ScriptModule):
                self._scripts.append(_C.save_script_state(module._c))
            else:
                self._save(module)
        self._random = random.getstate()
        self._numpy = sys.modules.get("numpy.random")
        self._numpy_state = self._numpy.get_state() if self._numpy else None

    def _save(self, module: nn.Module) -> None:
        attributes = vars(module)
        self._containers.append((attributes, attributes.copy()))
        self._members += [(each, len(each)) for each in (module._parameters, module._modules)]
        for name in attributes.keys() - _BOOKKEEPING:
            value = attributes[name]
            if isinstance(value, dict):
                self._containers.append((value, dict(value) if value else ()))
            elif type(value) in (list, set):
                self._containers.append((value, value.copy()))
            elif type(value) is torch.Tensor and not value.is_inference():
                self._tensors.append((value, value._version, value.detach().clone()))

    def new_parameters(self) -> list[str]:
        """The members that have been added since, and are parameters or hold some."""
        return [
            name
            for members, count in self._members
            if len(members) > count
            for name, member in list(members.items())[count:]
            if isinstance(member, nn.Parameter)
            or (isinstance(member, nn.Module) and list(member.parameters()))
        ]

    def restore(self) -> None:
        """May be called again after an interruption."""
        for current, saved in self._containers:
            if not _same_items(current, saved):
                current.clear()
                (current.extend if isinstance(current, list) else current.update)(saved)
        for tensor, version, values in self._tensors:
            if tensor._version != version:
                tensor.data = values if tensor.shape != values.shape else tensor.data.copy_(values)
        for restore_script in reversed(self._scripts):
            restore_script()
        random.setstate(self._random)
        if self._numpy:
            self._numpy.set_state(self._numpy_state)


def _same_items(current: Any, saved: Any) -> bool:
    if len(current) != len(saved):
        return False
    if saved and isinstance(current, dict):
        return all(map(is_, current, saved)) and all(map(is_, current.values(), saved.values()))
    return all(map(is_, current, saved))
