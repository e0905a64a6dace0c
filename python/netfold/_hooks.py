"""A network's hooks, as users and as nn.Module see them."""

from __future__ import annotations

import builtins
import contextvars
import copy
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from netfold import _C
from netfold._replace import Replacement

if TYPE_CHECKING:
    from netfold._network import Network

HookFunction = Callable[[torch.Tensor], torch.Tensor | None]
Where = _C.InsertionPoint | str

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

    def __str__(self) -> str:
        return str(self._installed)

    def by_module(self) -> dict[str, builtins.list[_C.HookInfo]]:
        """Every hook, PyTorch's own included, by dotted path and in running order."""
        modules: dict[str, builtins.list[_C.HookInfo]] = {}
        for hook in self._installed.describe():
            modules.setdefault(hook.module, []).append(hook)
        return modules

    def append(self, module: str, name: str, hook: Any, priority: int = 0) -> None:
        """Installs a hook object on a module, at once.

        It has any of `pre_forward`, `post_forward` and `backward`, which take a tensor and return
        its replacement or None, and may have `on_attach` and `on_detach`, which take the module's
        scope. A plain callable is a `post_forward`.
        """
        with self._network._changing_hooks():
            self._installed.append(module, name, hook, priority)

    def get(self, where: Where, name: str) -> Any:
        """`where` is a point or, for a hook object, its module."""
        return self._installed.get(where, name)

    def replace(self, where: Where, name: str, fn: Any, detach: bool = True) -> None:
        """The new hook takes the old one's name, priority and position."""
        with self._network._changing_hooks():
            self._installed.replace(where, name, fn, detach)

    def remove(self, where: Where, name: str, detach: bool = True) -> None:
        with self._network._changing_hooks():
            self._installed.remove(where, name, detach)

    def transfer(
        self,
        sources: str | Sequence[str],
        to: nn.Module | str,
        *,
        kinds: Sequence[str] = (),
        side_by_side: bool = False,
    ) -> None:
        """Replaces one module, or fuses a chain of them, and moves the hooks along. All or nothing.

        Args:
            sources: Dotted paths, in running order.
            to: A new module, which takes the first source's place in the model while the others
                become identities; or the path of a module that the model has, which leaves the
                model as it is.
            kinds: The kinds of hook that move; the others are removed. By default, all.
            side_by_side: The sources are not a chain, so any hook on them refuses the change.
        """
        paths = [sources] if isinstance(sources, str) else [*sources]
        moved = [kinds] if isinstance(kinds, str) else [*kinds]
        with self._network._changing_hooks():
            if isinstance(to, str):
                self._installed.transfer(paths, to, side_by_side, moved, None, None)
            else:
                edit = Replacement(self._network.wrapped, paths, to, moved)
                first = paths[0] if paths else ""
                self._installed.transfer(paths, first, side_by_side, moved, edit.change, edit.undo)
