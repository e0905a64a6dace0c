"""The network, as an nn.Module."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import torch
from torch import nn

from netfold import _C, _bound, _hooks
from netfold._algorithm import AlgorithmBuilder
from netfold._containers import to_form
from netfold._model import Adapter

_HOOKS = "netfold"


class Network(nn.Module):
    """A model together with its graph and hooks; `wrap` makes one.

    It shares the model's parameters under their own keys, and keeps its hooks' under `netfold.`.
    Attributes that it lacks are the model's, and methods and submodules reached through it run
    compressed. `wrapped` is the model itself, which never does.
    """

    _core: _C.Network
    _adapter: Adapter
    _states: _hooks.HookStates

    @staticmethod
    def _present(adapter: Adapter, core: _C.Network) -> Network:
        model = adapter.module
        network = object.__new__(_network_class(type(model), _signature(adapter)))
        states = _hooks.HookStates()
        states.follow(core.hooks())
        vars(network).update(
            vars(nn.Module()),
            _core=core,
            _adapter=adapter,
            _states=states,
            _parameters=model._parameters,
            _buffers=model._buffers,
            _non_persistent_buffers_set=model._non_persistent_buffers_set,
            _modules=_Children(model, states),
        )
        return network

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break(msg=_C.NO_SYMBOLIC_TRACING)
            return torch.compiler.disable(_forward)(self, args, kwargs)
        return self._core.forward(args, kwargs)

    # The recorded model.

    @property
    def wrapped(self) -> nn.Module:
        return self._adapter.module

    @property
    def graph(self) -> _C.Graph:
        return self._core.graph()

    def compressed_graph(self) -> _C.Graph:
        """The graph with a node for each operator hook and weight hook."""
        return self._core.compressed_graph()

    def cost(self) -> _C.CostReport:
        """Of one eval-mode forward on the first example."""
        return self._core.cost()

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained HTML file about the cost, the graph and the hooks."""
        self._core.report(path)

    @property
    def input_infos(self) -> list[_C.InputInfo]:
        return self._core.input_infos()

    def dummy_forward(self) -> None:
        """Runs the first example through the hooks, as `dry_run` does."""
        self._core.dummy_forward()

    def dry_run(self, example: Any) -> bool:
        """Runs a copy of `example` in eval mode without gradients, and leaves the model as it was.

        Returns False if it left the recorded paths.
        """
        return self._core.dry_run(to_form(example))

    def explain(self, example: Any) -> str:
        """A dry run's calls, one on each line, with the node that each matched and how."""
        return self._core.explain(to_form(example))

    def record(self, example: Any) -> None:
        """Adds the paths that `example` takes in eval and in train mode."""
        self._core.record(to_form(example))

    def rebuild_graph(self) -> None:
        """Records the examples anew, after the model's code or modules have changed."""
        self._core.rebuild_graph()

    def unseen(self) -> list[str]:
        """Calls that matched no node, and so ran without operator hooks."""
        return self._core.unseen()

    # Queries.

    def find(self, pattern: _C.Pattern | str, *, fusable: bool = False) -> list[list[_C.Node]]:
        """The pattern's matches. If `fusable`, no inner value may have another reader."""
        matches = _C.find(self._core, _pattern(pattern), fusable)
        graph = self.graph
        return [graph._select(match) for match in matches]

    def blocks(self) -> list[_C.Block]:
        return _C.blocks(self._core)

    def point_graph(self, *, merge_fusable_chains: bool = False) -> list[_C.PointVertex]:
        """Each operator between a vertex for each of its ports and one for each of its outputs."""
        return _C.point_graph(self._core, merge_fusable_chains)

    def modules_of_type(self, kind: type | str) -> list[str]:
        """The dotted paths of a class's instances, or of the modules whose class has this name."""
        if isinstance(kind, str):
            return _C.modules_of_type(self._core, kind)
        return [
            path
            for path, module in self.wrapped.named_modules()
            if isinstance(module, kind) or getattr(module, "original_name", "") == kind.__name__
        ]

    def in_weighted_layer(self, name: str) -> bool:
        """Whether an address, scope or path lies in a module with weights and no children."""
        return _C.in_weighted_layer(self._core, name)

    def nodes_of(self, module: str) -> list[_C.Node]:
        """The nodes in and below a module, in the order of the graph."""
        nodes = _C.nodes_of(self._core, module)
        return self.graph._select(nodes)

    # Hooks.

    def insertion_points(
        self,
        selector: str | None = None,
        *,
        kind: str | None = None,
        metatype: str | None = None,
        pattern: _C.Pattern | str | None = None,
        outside_weighted_layers: bool = False,
    ) -> list[_C.InsertionPoint]:
        """With a pattern, the points after its matches."""
        parsed = None if pattern is None else _pattern(pattern)
        return self._core.insertion_points(
            selector, kind, metatype, parsed, outside_weighted_layers
        )

    def register_insertion_command(self, command: _C.InsertionCommand) -> None:
        """Only queues; see `commit`."""
        self._core.register_insertion_command(command)

    def register_algorithm(self, builder: AlgorithmBuilder) -> None:
        """Only queues; see `commit`."""
        self._core.register_algorithm(builder, functools.partial(self._present, self._adapter))

    def commit(self) -> _C.Controller:
        """Installs all that is queued or, if anything fails, nothing."""
        with self._changing_hooks():
            return self._core.commit()

    def release_float_weights(self) -> int:
        """Frees the model's parameters that run only in packed form, and returns their bytes.

        They keep their shapes and read as NaN, so the model no longer works without the network.
        """
        return self._core.release_float_weights()

    @property
    def hooks(self) -> _hooks.Hooks:
        return _hooks.Hooks(self)

    @contextlib.contextmanager
    def _changing_hooks(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._states.follow(self._core.hooks())

    # nn.Module's own interface, which the model may have overridden.

    @property
    def training(self) -> bool:
        return self.wrapped.training

    @training.setter
    def training(self, mode: bool) -> None:
        self.wrapped.training = mode

    def train(self, mode: bool = True) -> Network:
        self._core.train(mode)
        self._states.train(mode)
        return self

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        def keeping_released(tensor: torch.Tensor) -> torch.Tensor:
            return fn(tensor[0, 0]).expand_as(tensor) if _C.is_released(tensor) else fn(tensor)

        self._states._apply(fn, recurse)
        self.wrapped._apply(keeping_released, recurse)
        return self

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> Any:
        state = self.wrapped.state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        return self._states.state_dict(
            destination=state, prefix=f"{prefix}{_HOOKS}.", keep_vars=keep_vars
        )

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: Any,
        unexpected: Any,
        errors: Any,
    ) -> None:
        # A released weight has no memory to load into. Copying a tensor onto itself does nothing.
        for name, weight in self.wrapped.named_parameters(remove_duplicate=False):
            if _C.is_released(weight) and prefix + name in state:
                state[prefix + name] = weight
        found: list[str] = []
        self.wrapped._load_from_state_dict(state, prefix, metadata, strict, missing, found, errors)
        unexpected.extend(key for key in found if not key.startswith(f"{prefix}{_HOOKS}."))

    def get_submodule(self, target: str) -> nn.Module:
        first, _, rest = target.partition(".")
        if first == _HOOKS:
            return self._states.get_submodule(rest)
        if not target:
            return self
        module: Any = self.wrapped
        for field in target.split("."):  # TorchScript's own get_submodule only raises.
            module = getattr(module, field)
        if not isinstance(module, nn.Module):
            raise AttributeError(f"`{target}` is not an nn.Module")
        found: nn.Module = _bound.bind(self._core, module)
        return found

    def __getattr__(self, name: str) -> Any:
        if "_core" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        if name == _HOOKS:
            return self._states
        return _bound.attribute(self._core, self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Libraries replace `forward`, and keep the old one in a private attribute.
        own = hasattr(type(self), name) or name in vars(self)
        if own or (name.startswith("_") and not hasattr(self.wrapped, name)):
            object.__setattr__(self, name, value)
        else:
            setattr(self.wrapped, name, _bound.unbind(value))

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            object.__delattr__(self, name)
        else:
            delattr(self.wrapped, name)

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self.wrapped)})

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        return _bound.Submodule(self._core, self.wrapped)[key]

    def __repr__(self) -> str:
        return f"netfold.Network({self.wrapped!r}, hooks={len(self.hooks)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Network:
        own = self._adapter
        model = copy.deepcopy(self.wrapped, memo)
        adapter = Adapter(model, own.forward_fn, own.wrap_inputs, own.on_recorded)
        token = _hooks.deepcopy_memo.set(memo)
        try:
            return self._present(adapter, self._core.copy_onto(adapter))
        finally:
            _hooks.deepcopy_memo.reset(token)

    def __reduce_ex__(self, protocol: object) -> Any:
        raise _C.Error(
            "[Network] a network cannot be pickled. Use netfold.save(net, path), or "
            "netfold.strip(net) for plain weights."
        )

    def __prepare_scriptable__(self) -> Any:
        raise _C.Error(
            "[Network] torch.jit.script would leave out the hooks. Use netfold.export_onnx or "
            "netfold.freeze, or script the model first and wrap that."
        )

    def _replicate_for_data_parallel(self) -> Any:
        raise _C.Error(
            "[Network] DataParallel's replicas would run without hooks. "
            "Use DistributedDataParallel."
        )


def _forward(network: Network, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return network._core.forward(args, kwargs)


class _Children(MutableMapping[str, Any]):
    """A model's submodules as they are now, and then the network's hooks."""

    def __init__(self, model: nn.Module, states: nn.Module) -> None:
        self._model = model
        self._states = states

    def __getitem__(self, name: str) -> Any:
        if name == _HOOKS:
            return self._states
        if name not in self._model._modules:  # TorchScript's view of them raises no KeyError.
            raise KeyError(name)
        return self._model._modules[name]

    def __setitem__(self, name: str, module: Any) -> None:
        self._model._modules[name] = _bound.unbind(module)

    def __delitem__(self, name: str) -> None:
        del self._model._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._model._modules.keys(), _HOOKS])

    def __len__(self) -> int:
        return len(self._model._modules) + 1


def _pattern(pattern: _C.Pattern | str) -> _C.Pattern:
    return _C.Pattern(pattern) if isinstance(pattern, str) else pattern


def _signature(adapter: Adapter) -> inspect.Signature | None:
    if adapter.signature is None:
        return None
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    return adapter.signature.replace(parameters=[own, *adapter.signature.parameters.values()])


def _network_class(model: type, signature: inspect.Signature | None) -> type[Network]:
    """Libraries read a model's class name, and the signature of its class's `forward`."""

    def forward(self: Network, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(args, tuple):  # torch.fx puts one proxy in place of them all.
            raise _C.Error(f"[Network] {_C.NO_SYMBOLIC_TRACING}")
        return Network.forward(self, *args, **kwargs)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    members: dict[str, Any] = {"forward": forward, "__module__": "netfold"}
    if hasattr(model, "__len__"):
        members["__len__"] = lambda self: len(self.wrapped)
    if hasattr(model, "__iter__"):
        members["__iter__"] = lambda self: iter(_bound.Submodule(self._core, self.wrapped))
    return type(model.__name__, (Network,), members)
