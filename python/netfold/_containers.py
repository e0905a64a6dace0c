"""Finds the tensors in a model's arguments and results."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

from netfold import _C

TensorMap = Callable[[torch.Tensor], torch.Tensor]
WrapInputs = Callable[[Any, TensorMap], Any]
Form = tuple[tuple[Any, ...], dict[str, Any]]

_MAX_DEPTH = 100


def to_form(example: Any) -> Form:
    """The positional and keyword arguments that an example stands for."""
    if isinstance(example, Mapping):
        if not all(isinstance(key, str) for key in example):
            raise _C.Error(
                "[wrap] a mapping stands for keyword arguments, so its keys must be strings. "
                "To pass it as one argument, write (mapping,)."
            )
        return (), dict(example)
    return (example if type(example) is tuple else (example,)), {}


def is_plain(form: Form) -> bool:
    """True if each argument is a tensor, a number, a string or None."""
    values = (*form[0], *form[1].values())
    return all(
        isinstance(value, torch.Tensor)
        or type(value) in (bool, float, str, type(None))
        or (type(value) is int and value.bit_length() < 64)
        for value in values
    )


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return None


def _rebuild(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(parts.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return parts
    rebuilt = copy.copy(value)
    for key, part in parts.items():
        if isinstance(value, list | MutableMapping):
            rebuilt[key] = part
        else:
            object.__setattr__(rebuilt, key, part)
    return rebuilt


def map_tensors(
    value: Any,
    name: str,
    fn: Callable[[str, torch.Tensor], torch.Tensor],
    wrap_inputs: WrapInputs | None = None,
    other: Callable[[Any], Any] | None = None,
) -> Any:
    """`value` with each tensor mapped by `fn`, and each other leaf by `other`.

    A container is rebuilt only if something in it changes.
    """
    open_containers: set[int] = set()

    def walk(item: Any, path: str) -> Any:
        if isinstance(item, torch.Tensor):
            return fn(path, item)
        if item is None or isinstance(item, int | float | str) or id(item) in open_containers:
            return item
        parts = _parts(item)
        if parts is None:
            return leaf(item, path)
        if len(open_containers) >= _MAX_DEPTH:
            raise _C.Error(f"[Network] an argument or a result nests more than {_MAX_DEPTH} deep.")
        open_containers.add(id(item))
        mapped = {key: walk(part, f"{path}.{key}") for key, part in parts.items()}
        open_containers.remove(id(item))
        unchanged = all(mapped[key] is part for key, part in parts.items())
        return item if unchanged else _rebuild(item, mapped)

    def leaf(item: Any, path: str) -> Any:
        if isinstance(item, torch.fx.Proxy):
            raise _C.Error(f"[Network] {_C.NO_SYMBOLIC_TRACING}")
        if other is not None:
            return other(item)
        if wrap_inputs is None:
            return item
        found: list[None] = []

        def numbered(tensor: torch.Tensor) -> torch.Tensor:
            found.append(None)
            return fn(f"{path}.{len(found)}", tensor)

        wrapped = wrap_inputs(item, numbered)
        return item if wrapped is None else wrapped

    return walk(value, name)


def copy_example(form: Form) -> Form:
    """A copy that the model may write into. A tensor that is given twice stays one tensor."""
    memo: dict[int, Any] = {}

    def clone(_: str, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in memo:
            memo[id(tensor)] = tensor.detach().clone()
        copied: torch.Tensor = memo[id(tensor)]
        return copied

    def copy_object(item: Any) -> Any:
        if callable(item):
            return item
        try:
            return copy.deepcopy(item, memo)
        except (TypeError, RuntimeError, copy.Error):  # A file, a generator, a tensor with history.
            return item

    copied: Form = map_tensors(form, "", clone, other=copy_object)
    return copied
