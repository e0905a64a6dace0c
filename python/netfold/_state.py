"""Undoes what a forward changes in Python objects. The core undoes writes to weights."""

import random
import sys
from typing import Any

import torch
from torch import nn

from netfold import _C

_MAX_MODULES = 1_000_000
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
            if len(modules) > _MAX_MODULES:
                raise _C.Error(
                    f"[Network] the model has more than {_MAX_MODULES} modules. "
                    "Does a module contain itself?"
                )
    return modules


class SavedState:
    """Each module's attributes, what its lists, dicts, sets and plain tensors hold, and the
    generators of `random` and NumPy. Objects further down are not copied."""

    def __init__(self, root: nn.Module) -> None:
        self._modules = modules_of(root)
        scripted = [each for each in self._modules if isinstance(each, torch.jit.ScriptModule)]
        if scripted:
            self._modules = [m for m in self._modules if not isinstance(m, torch.jit.ScriptModule)]
        self._scripts = [_C.save_script_state(each._c) for each in scripted]
        self._attributes = _C.SavedAttributes(self._modules, _BOOKKEEPING)
        self._tensors = [
            (tensor, tensor._version, tensor.detach().clone())
            for tensor in self._attributes.tensors
            if not tensor.is_inference()
        ]
        self._random = random.getstate()
        self._numpy = sys.modules.get("numpy.random")
        self._numpy_state = self._numpy.get_state() if self._numpy else None

    def restore(self) -> list[str]:
        """Returns the members that had been added, and are parameters or hold some.

        May be called again after an interruption.
        """
        changes = self._attributes.changed()
        modules = self._modules if changes else []
        members = {id(each) for m in modules for each in (m._parameters, m._modules)}
        added: list[str] = []
        for container, items in changes:
            if id(container) in members:
                new = list(container.items())[len(items) // 2 :]
                added += [name for name, member in new if _has_parameters(member)]
            _refill(container, items)
        for tensor, version, values in self._tensors:
            if tensor._version != version:
                tensor.data = values if tensor.shape != values.shape else tensor.data.copy_(values)
        for restore_script in reversed(self._scripts):
            restore_script()
        random.setstate(self._random)
        if self._numpy:
            self._numpy.set_state(self._numpy_state)
        return added


def _has_parameters(member: object) -> bool:
    return isinstance(member, nn.Parameter) or (
        isinstance(member, nn.Module) and bool(list(member.parameters()))
    )


def _refill(container: Any, items: list[Any]) -> None:
    """A dict's items are its keys and values in turn."""
    if isinstance(container, dict):
        saved = dict(zip(items[::2], items[1::2], strict=True))
        if list(container) != list(saved):
            container.clear()
        container.update(saved)
    else:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(items)
