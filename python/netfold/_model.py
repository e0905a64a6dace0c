"""What the C++ core needs of an nn.Module that only Python's reflection can give."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from netfold import _C, _containers, _resized
from netfold._state import SavedState, modules_of


def forward_signature(module: nn.Module) -> inspect.Signature | None:
    """None where Python cannot tell."""
    if isinstance(module.forward, torch.ScriptMethod):
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [
                inspect.Parameter(
                    argument.name,
                    kind,
                    default=argument.default_value
                    if argument.has_default_value()
                    else inspect.Parameter.empty,
                )
                for argument in module.forward.schema.arguments[1:]
                if argument.name.isidentifier()
            ]
        )
    try:
        return inspect.signature(module.forward)
    except ValueError:
        return None


class Adapter:
    """See PythonModel."""

    copy_example = staticmethod(_containers.copy_example)

    def __init__(
        self,
        module: nn.Module,
        forward_fn: Callable[..., Any] | None,
        wrap_inputs: _containers.WrapInputs | None,
        on_recorded: Callable[[_C.Graph], None] | None,
    ) -> None:
        self.module = module
        self.forward_fn = forward_fn
        self.driver = functools.partial(forward_fn, module) if forward_fn else None
        self.wrap_inputs = wrap_inputs
        # The core refers to it weakly, since the collector cannot see what the core holds.
        self.on_recorded = on_recorded
        self.new_parameters: list[str] = []
        self.signature = forward_signature(module)
        self.parameters = [
            parameter.name
            for parameter in (self.signature.parameters.values() if self.signature else ())
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        # An exported program is one flat function over the weights of modules that it never calls.
        self.guesses_scopes = isinstance(module, torch.fx.GraphModule) and not any(
            node.op == "call_module" and node.target != "_guards_fn" for node in module.graph.nodes
        )
        self._switches_all = all(
            type(each).train is nn.Module.train and "train" not in vars(each)
            for each in modules_of(module)
        )

    def train(self, mode: bool) -> None:
        if self._switches_all:
            for module in modules_of(self.module):
                if module.training != mode:
                    _set_mode(module, mode)
            return
        try:
            self.module.train(mode)
        except NotImplementedError:  # An exported program has only the mode it was exported in.
            self.module.training = mode

    def with_weights(self, weights: dict[str, torch.Tensor]) -> "Adapter":
        module = _resized.copy_onto(self.module, weights)
        return Adapter(module, self.forward_fn, self.wrap_inputs, self.on_recorded)

    def transient_weights(self) -> list[str]:
        return [
            f"{path}.{name}".removeprefix(".")
            for path, module in self.module.named_modules(remove_duplicate=False)
            for name in module._non_persistent_buffers_set
        ]

    def save_state(self) -> Callable[[], None]:
        """Returns a function that puts back what a forward changes."""
        saved = SavedState(self.module)

        def restore() -> None:
            self.new_parameters += saved.restore()

        return restore


def _set_mode(module: nn.Module, mode: bool) -> None:
    if "training" in vars(module):
        vars(module)["training"] = mode
    else:
        module.training = mode
