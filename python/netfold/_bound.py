"""Makes the methods and submodules that are reached through a network run compressed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch import nn

from netfold import _C

# These write the stored weights, which are the uncompressed ones.
_SAVERS = frozenset({"save_pretrained", "push_to_hub"})
_GIVE_MODULES = frozenset(
    {"apply", "eval", "get_submodule", "requires_grad_", "train"}
    | {"bfloat16", "cpu", "cuda", "double", "float", "half", "to", "type"}
)


def attribute(core: _C.Network, module: nn.Module, name: str) -> Any:
    """`module`'s attribute, as it is seen through the network."""
    value = getattr(module, name)
    if name == "forward":
        return functools.wraps(value)(lambda *args, **kwargs: _call(core, module, args, kwargs))
    if isinstance(value, torch.ScriptMethod):
        return _method(core, functools.partial(_C.call_script_method, module._c, name))
    if not callable(value) or isinstance(value, nn.Module):
        return bind(core, value)
    if name in _GIVE_MODULES:
        return functools.wraps(value)(lambda *args, **kwargs: bind(core, value(*args, **kwargs)))
    if hasattr(nn.Module, name):
        return value
    if isinstance(module, nn.ModuleDict) and name in ("values", "items"):
        return getattr({key: bind(core, each) for key, each in module.items()}, name)
    if not isinstance(getattr(value, "__self__", None), nn.Module):
        return value
    if name in _SAVERS or (name == "save" and isinstance(module, torch.jit.ScriptModule)):
        return functools.wraps(value)(functools.partial(_save, core, value, name))
    return _method(core, value)


def bind(core: _C.Network, value: Any) -> Any:
    if not isinstance(value, nn.Module):
        return value
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(bind)(core, value)
    return Submodule(core, value)


def _call(core: _C.Network, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_call)(core, module, args, kwargs)
    return core.call_part(module, args, kwargs)


def _method(core: _C.Network, method: Any) -> Any:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = core.call_part(method, _unbound(args), kwargs)
        return _steps(core, result) if inspect.isgenerator(result) else bind(core, result)

    return call


def _steps(core: _C.Network, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Runs each step of a generator compressed, and its consumer's code as it is."""
    resume: Callable[[Any], Any] = generator.send
    given: Any = None
    while True:
        try:
            item = core.call_part(resume, (given,), {})
        except StopIteration as stop:
            return stop.value
        try:
            resume, given = generator.send, (yield item)
        except BaseException as error:
            resume, given = generator.throw, error


def _unbound(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(unbind, args))


def unbind(value: Any) -> Any:
    return vars(value)["_module"] if type(value) is Submodule else value


def _save(core: _C.Network, method: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    if core.hooks().list(None):
        raise _C.Error(
            f"[{name}] this would write the model's uncompressed weights and leave out the hooks. "
            "netfold.save(net, path) keeps both. For plain weights with masks and rounding "
            "applied, use net.wrapped.save_pretrained(path, state_dict=netfold.strip(net))."
        )
    return method(*args, **kwargs)


class Submodule:
    """Stands for one of the model's modules. It passes for an instance of that module's class."""

    _core: _C.Network
    _module: Any

    def __init__(self, core: _C.Network, module: nn.Module) -> None:
        vars(self).update(_core=core, _module=module)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._core, self._module, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_module" not in vars(self):
            raise AttributeError(name)
        return attribute(self._core, self._module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, unbind(value))

    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __getitem__(self, key: Any) -> Any:
        return bind(self._core, self._module[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._module[key] = unbind(value)

    def __iter__(self) -> Iterator[Any]:
        return (bind(self._core, item) for item in self._module)

    def __len__(self) -> int:
        return len(self._module)

    def __bool__(self) -> bool:
        return bool(self._module)

    def __eq__(self, other: object) -> bool:
        return self._module is unbind(other)

    def __hash__(self) -> int:
        return hash(self._module)

    def __repr__(self) -> str:
        return repr(self._module)

    def __reduce_ex__(self, protocol: object) -> Any:
        raise _C.Error(
            "[Network] a submodule that is reached through a network cannot be copied or pickled, "
            "since its hooks would be lost. Take it from net.wrapped, or copy the whole network."
        )
