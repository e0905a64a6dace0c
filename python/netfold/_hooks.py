"""A network's hooks, as users and as nn.Module see them."""

from __future__ import annotations

import builtins
import contextvars
import copy
import enum
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from netfold import _C

if TYPE_CHECKING:
    from netfold._network import Network

HookFunction = Callable[[torch.Tensor], torch.Tensor | None]

deepcopy_memo: contextvars.ContextVar[dict[int, Any]] = contextvars.ContextVar("deepcopy_memo")


class Priority(enum.IntEnum):
    """Lower priorities run first; equal ones in the order of registration."""

    DEFAULT = 0
    OBSERVATION = 1
    PRUNING = 2
    SPARSITY = 3
    QUANTIZATION = 11


def copy_hook(hook: HookFunction) -> HookFunction:
    """Modules are copied with the network; functions are shared, as deepcopy shares them."""
    return copy.deepcopy(hook, deepcopy_memo.get()) if isinstance(hook, nn.Module) else hook


class NativeState(nn.Module):
    """Shows a C++ hook's own tensors. They are never replaced, and keep their dtype."""

    def __init__(self, hook: _C.NativeHook) -> None:
        super().__init__()
        self.hook = hook
        for name, tensor in hook.named_parameters():
            tensor.__class__ = nn.Parameter
            self._parameters[name] = tensor  # type: ignore[assignment]
        self._buffers.update(hook.named_buffers())

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        for tensor in (*self.parameters(), *self.buffers()):
            moved = fn(tensor.data)
            if not torch._has_compatible_shallow_copy_type(tensor, moved):
                raise _C.Error(f"[Network] compression's parameters cannot move to {moved.device}.")
            if moved.device != tensor.device:
                tensor.grad = None
            tensor.data = moved if moved.dtype == tensor.dtype else tensor.data.to(moved.device)
        return self

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        copying = {**metadata, "assign_to_params_buffers": False}
        super()._load_from_state_dict(state, prefix, copying, *args)

    def extra_repr(self) -> str:
        return type(self.hook).__name__


class HookStates(nn.Module):
    """The hooks that have parameters or buffers, under the keys that C++ gives them."""

    def follow(self, hooks: _C.InstalledHooks) -> None:
        known = {id(m.hook): m for m in self._modules.values() if isinstance(m, NativeState)}
        states: dict[int, tuple[str, nn.Module]] = {}
        for key, hook in hooks.modules().items():
            if isinstance(hook, _C.NativeHook):
                states[id(hook)] = key, known.get(id(hook)) or NativeState(hook)
            else:
                states.setdefault(id(hook), (key, hook))
        self._modules = dict(states.values())


class Hooks:
    """The hooks that a network has committed. Changes take effect from the next forward."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._installed = network._core.hooks()

    def list(self, point: _C.InsertionPoint | None = None) -> builtins.list[_C.InsertionCommand]:
        """All of them, or those at one point, in running order."""
        return self._installed.list(point)

    def __iter__(self) -> Iterator[_C.InsertionCommand]:
        return iter(self.list())

    def __len__(self) -> int:
        return len(self.list())

    def get(self, point: _C.InsertionPoint, name: str) -> Any:
        return self._installed.get(point, name)

    def replace(
        self, point: _C.InsertionPoint, name: str, fn: HookFunction, detach: bool = True
    ) -> None:
        """The new hook takes the old one's name, priority and position."""
        with self._network._changing_hooks():
            self._installed.replace(point, name, fn, detach)

    def remove(self, point: _C.InsertionPoint, name: str, detach: bool = True) -> None:
        with self._network._changing_hooks():
            self._installed.remove(point, name, detach)
