"""The package's functions."""

import functools
import json
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import torch
from torch import nn

from netfold import _C, _bound, _distributed, _torch
from netfold._containers import WrapInputs, to_form
from netfold._model import Adapter
from netfold._network import Network
from netfold._state import modules_of

ConfigSource = _C.Config | Mapping[str, Any] | str | os.PathLike[str]

_RUN_ONCE = "Call the model once before you wrap it."


def _names(names: str | type | Iterable[str | type]) -> list[str]:
    listed = [names] if isinstance(names, str | type) else names
    return [name.__name__ if isinstance(name, type) else name for name in listed]


def check_model(model: object, function: str) -> None:
    if isinstance(model, Network):
        raise _C.Error(
            f"[{function}] the model is a network already. Compress it, or give net.wrapped."
        )
    if not isinstance(model, nn.Module):
        hint = " Wrap program.module()." if hasattr(model, "graph_signature") else ""
        raise _C.Error(
            f"[{function}] the model must be an nn.Module, not a {type(model).__name__}.{hint}"
        )
    if "netfold" in model._modules:
        raise _C.Error(
            f'[{function}] the model has a submodule "netfold", where a network keeps its hooks.'
        )
    if any(isinstance(each, nn.modules.lazy.LazyModuleMixin) for each in modules_of(model)):
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if nn.parameter.is_lazy(tensor):
                raise _C.Error(f"[{function}] {name} is not initialised yet. {_RUN_ONCE}")


def check_network(net: object, function: str) -> None:
    if not isinstance(net, Network):
        kind = type(net).__name__
        raise _C.Error(f"[{function}] net is a {kind}. Give it netfold.wrap(model, ...).")


def _check_examples(examples: object, function: str, name: str) -> None:
    if isinstance(examples, torch.Tensor | Mapping):
        raise _C.Error(f"[{function}] {name} is one example, but must be several. Write [{name}].")
    if not isinstance(examples, Iterable) and not hasattr(examples, "__getitem__"):
        raise _C.Error(f"[{function}] {name} must be iterable, not a {type(examples).__name__}.")


def wrap(
    model: nn.Module,
    example: Any,
    *,
    more_examples: Iterable[Any] = (),
    ignored_scopes: str | Sequence[str] = (),
    target_scopes: str | Sequence[str] = (),
    iteration_scopes: str | type | Sequence[str | type] = (),
    fold_loops: bool = True,
    record_training: bool = True,
    comparators: Sequence[_C.Comparator] = (),
    forward_fn: Callable[..., Any] | None = None,
    wrap_inputs: WrapInputs | None = None,
    on_recorded: Callable[[_C.Graph], None] | None = None,
) -> Network:
    """Records the model's graph, and returns a network that shares its weights.

    An example is a tensor, a tuple of positional arguments or a mapping of keyword arguments. The
    model's weights and modes and the random generator stay as they were, also if this raises.

    Args:
        more_examples: Further inputs, for paths that the first does not take.
        ignored_scopes: Selectors for what algorithms leave alone.
        target_scopes: Selectors for all that algorithms may touch.
        iteration_scopes: Classes of modules whose calls are the passes of a loop.
        fold_loops: Also folds loops that are not marked.
        record_training: Also records train mode. Otherwise the first training forward does that.
        comparators: Where shapes split nodes; see `compare_shapes`.
        forward_fn: `forward_fn(model, *args, **kwargs)` drives the model on an example, where one
            call will not do.
        wrap_inputs: `wrap_inputs(value, fn)` is given each argument and result of a type that
            netfold does not know. It returns the value with each tensor `t` in it as `fn(t)`.
        on_recorded: Called with the graph after each recording.
    """
    model = _bound.unbind(model)
    check_model(model, "wrap")
    _check_examples(more_examples, "wrap", "more_examples")
    _torch.install()
    listener = functools.partial(on_recorded) if on_recorded else None
    adapter = Adapter(model, forward_fn, wrap_inputs, listener)
    core = _C.Network(
        adapter,
        [to_form(each) for each in (example, *more_examples)],
        _names(ignored_scopes),
        _names(target_scopes),
        _names(iteration_scopes),
        fold_loops,
        record_training,
        list(comparators),
        weakref.proxy(listener) if listener else None,
    )
    if adapter.new_parameters:
        name = adapter.new_parameters[0]
        raise _C.Error(f'[wrap] the forward creates the parameters of "{name}". {_RUN_ONCE}')
    return Network._present(adapter, core)


def _load(config: ConfigSource) -> _C.Config:
    if isinstance(config, _C.Config):
        return config
    if isinstance(config, str | os.PathLike):
        return _C.Config.load(config)
    if not isinstance(config, Mapping):
        raise _C.Error(f"[Config] give a path, a dict or a Config, not a {type(config).__name__}.")
    # Other top-level keys are the training script's and may hold anything. In netfold's own, a
    # value that JSON lacks arrives as text and is refused by its path.
    try:
        text = json.dumps(dict(config), default=repr, skipkeys=True)
    except (RecursionError, ValueError) as error:
        raise _C.Error(f"[Config] the dict nests too deeply, or holds itself: {error}.") from None
    return _C.Config.parse(text)


def compress(
    net: Network,
    config: ConfigSource,
    data: Iterable[Any] | None = None,
    *,
    transform: Callable[[Any], Any] | None = None,
    metric: Callable[[Network], SupportsFloat] | None = None,
    process_group: "torch.distributed.ProcessGroup | None" = None,
) -> _C.Controller:
    """Applies the configuration's algorithms to `net`. After an error, `net` is as it was.

    Args:
        config: A path, a dict or a `Config`.
        data: Examples to calibrate on.
        transform: Maps an item of `data` to an example.
        metric: For `accuracy_aware`: scores `net`, higher for better, while it has trial hooks.
        process_group: The ranks that make this call together, such as
            `torch.distributed.group.WORLD`. `data` is then this rank's shard.
    """
    check_network(net, "compress")
    _distributed.check_group(process_group)
    if data is not None:
        _check_examples(data, "compress", "data")
    last_was_list = False
    passes = 0

    def forms() -> Iterable[Any]:
        nonlocal last_was_list, passes
        passes += 1
        for item in () if data is None else data:
            example = transform(item) if transform else item
            last_was_list = isinstance(example, list)
            yield to_form(example)
        # An iterator goes on where the last pass stopped, which will do while it has samples.
        if passes > 1 and isinstance(data, Iterator):
            raise _C.Error(
                "[compress] this configuration reads the data more than once, but data is an "
                "iterator and has run out. Give a list or a data loader."
            )

    try:
        with net._changing_hooks():
            return net._core.compress(
                _load(config),
                None if data is None else forms,
                process_group,
                None if metric is None else lambda: float(metric(net)),
            )
    except _C.Error as error:
        if last_was_list and error.__cause__ is not None:
            error.args = (
                f"{error}\nThe sample is a list, which counts as one argument. For a loader of "
                "inputs and labels, pass transform=lambda item: item[0].",
            )
        raise


def fold_batch_norm(net: Network) -> list[str]:
    """Folds each batch norm into the layer before it, and returns the addresses of those folded.

    The model is not edited. A folded batch norm acts as a frozen one in training too.
    """
    with net._changing_hooks():
        return _C.fold_batch_norm(net._core)


def make_example(config: ConfigSource, device: torch.device | str = "cpu") -> Any:
    """The example that the configuration's `input_info` describes."""
    args, kwargs = _C.make_example(_load(config), torch.device(device))
    if args and kwargs:
        raise _C.Error("[make_example] give every entry of input_info a keyword, or none.")
    return kwargs or tuple(args)
