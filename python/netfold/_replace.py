"""Puts a module in the place of others, together with what PyTorch itself keeps on them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from netfold import _C

# For each kind of PyTorch's own hooks, the dictionaries that hold them and their flags.
_OWN_HOOKS = {
    "module_pre": ("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"),
    "module_post": ("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
    "module_backward": ("_backward_hooks", "_backward_pre_hooks"),
}


def own_hooks(model: nn.Module) -> list[tuple[str, str, str]]:
    """The module, kind and name of each hook that was registered with PyTorch."""
    return [
        (path, kind, getattr(hook, "__name__", type(hook).__name__))
        for path, module in model.named_modules()
        for kind, fields in _OWN_HOOKS.items()
        for field in fields
        for hook in vars(module).get(field, {}).values()
        if callable(hook)
    ]


class Replacement:
    """The first source becomes `new`, and the others identities."""

    def __init__(
        self, model: nn.Module, sources: Sequence[str], new: nn.Module, kinds: Sequence[str]
    ) -> None:
        self._model, self._sources, self._new = model, sources, new
        self._kinds = kinds or tuple(_OWN_HOOKS)
        self._undo: list[Callable[[], Any]] = []

    def change(self) -> None:
        if "" in self._sources or any("/" in source for source in self._sources):
            raise _C.Error(
                "[hooks.transfer] name submodules by their dotted paths to replace them."
            )
        if isinstance(self._model, torch.jit.ScriptModule):
            raise _C.Error("[hooks.transfer] a TorchScript module's submodules cannot be replaced.")
        old = [self._model.get_submodule(source) for source in self._sources]
        self._new.train(old[0].training)
        self._keep_attributes(old)
        self._keep_own_hooks(old[0], old[-1])
        replacements = {id(module): nn.Identity().train(module.training) for module in old[1:]}
        # A module may be held under several names.
        for parent in list(self._model.modules()):
            for name, child in list(parent._modules.items()):
                if child is old[0] or id(child) in replacements:
                    self._set(parent._modules, name, replacements.get(id(child), self._new))

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def _set(self, entries: dict[Any, Any], key: Any, value: Any) -> None:
        if key in entries:
            before = entries[key]
            self._undo.append(lambda: entries.__setitem__(key, before))
        else:
            self._undo.append(lambda: entries.pop(key))
        entries[key] = value

    def _keep_attributes(self, old: Sequence[nn.Module]) -> None:
        """A parameter takes the attributes of the first old one of its name."""
        parameters = {n: p for module in reversed(old) for n, p in module.named_parameters()}
        for name, parameter in self._new.named_parameters():
            for key, value in vars(parameters.get(name, parameter)).items():
                if key not in vars(parameter):
                    self._set(vars(parameter), key, value)

    def _keep_own_hooks(self, first: nn.Module, last: nn.Module) -> None:
        for kind, fields in _OWN_HOOKS.items():
            source = last if kind == "module_post" else first
            if kind not in self._kinds or source is self._new:
                continue
            for field in fields:
                if vars(self._new)[field]:
                    for key, value in vars(source)[field].items():
                        self._set(vars(self._new)[field], key, value)
                else:  # Sharing the dictionary keeps the handles that remove these hooks working.
                    self._set(vars(self._new), field, vars(source)[field])
            if kind == "module_backward" and source._backward_hooks:
                self._set(vars(self._new), "_is_full_backward_hook", source._is_full_backward_hook)
