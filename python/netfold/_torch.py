"""The three places where PyTorch's Python code needs help for hooks to hold.

Each acts only on a thread where a network is running.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from netfold import _C

SpecialCall = Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any]


class _Unfused(torch.overrides.TorchFunctionMode):
    """Attention layers leave their fused path under any mode, and this one changes nothing else."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _call_unfused(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if module.training or torch._C._is_torch_function_mode_enabled():
        return module._call_impl(*args, **kwargs)
    with _Unfused():
        return module._call_impl(*args, **kwargs)


def _call_uncompiled(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module._orig_mod(*args, **kwargs)


class _SpecialCalls(dict[type, SpecialCall | None]):
    """For each class of module, what calls it in place of its own `_call_impl`."""

    _LIMIT = 4096

    def __missing__(self, kind: type) -> SpecialCall | None:
        if len(self) >= self._LIMIT:  # Parametrizations and torch.fx make a class for each module.
            self.clear()
        fused = nn.MultiheadAttention | nn.TransformerEncoderLayer | nn.TransformerEncoder
        if issubclass(kind, fused):
            self[kind] = _call_unfused
        elif kind.__name__ == "OptimizedModule" and kind.__module__.startswith("torch."):
            self[kind] = _call_uncompiled
        else:
            self[kind] = None
        return self[kind]


def _keep_hooks_in_checkpoints() -> None:
    """A checkpoint runs its function again in the backward pass, after the forward has ended."""
    checkpoint: Any = torch.utils.checkpoint
    reentrant = checkpoint.CheckpointFunction.forward
    generator = "_checkpoint_without_reentrant_generator"
    if hasattr(checkpoint, f"{generator}_impl"):  # As torch 2.16 has it.
        generator += "_impl"
    non_reentrant = getattr(checkpoint, generator)

    def repeating(region: _C.CheckpointRegion, function: Any) -> Any:
        return lambda *args, **kwargs: region.repeat(function, args, kwargs)

    @functools.wraps(reentrant)
    def forward(ctx: Any, function: Any, *args: Any) -> Any:
        if not _C.is_tracing():
            return reentrant(ctx, function, *args)
        region = _C.CheckpointRegion()

        def first_run(*inputs: Any) -> Any:
            region.begin()
            try:
                return function(*inputs)
            finally:
                region.end()

        outputs = reentrant(ctx, first_run, *args)
        ctx.run_function = repeating(region, function)
        return outputs

    def steps_in_region(function: Any, *args: Any, **kwargs: Any) -> Generator[None, None, None]:
        # The caller runs the function itself, between the generator's two steps.
        region = _C.CheckpointRegion()
        steps = non_reentrant(repeating(region, function), *args, **kwargs)
        next(steps)
        region.begin()
        try:
            yield
        except BaseException as error:
            steps.throw(error)
            raise
        finally:
            region.end()
        next(steps, None)

    @functools.wraps(non_reentrant)
    def steps(*args: Any, **kwargs: Any) -> Any:
        return (steps_in_region if _C.is_tracing() else non_reentrant)(*args, **kwargs)

    checkpoint.CheckpointFunction.forward = staticmethod(forward)
    setattr(checkpoint, generator, steps)


@functools.cache
def install() -> None:
    """The first `wrap` calls this."""
    _C.announce_module_calls(nn.Module, _SpecialCalls())
    _keep_hooks_in_checkpoints()
