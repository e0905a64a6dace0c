"""ONNX export, frozen programs, and their comparison with the network."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch

from netfold import _C
from netfold._containers import Form, map_tensors, to_form
from netfold._network import Network

Path = str | os.PathLike[str]
InputAxes = Mapping[str, tuple[int | None, int | None]]
Tensors = dict[str, torch.Tensor]
Result = TypeVar("Result")

_export_flag = threading.RLock()


class Program:
    """A network frozen for inference on the CPU; `freeze` and `load_program` make one.

    It owns its weights, and any number of threads may call it at once.
    """

    def __init__(self, core: _C.Program) -> None:
        self._core = core
        self.inputs = core.inputs()
        self.outputs = core.outputs()
        self._input_names = [each.name for each in self.inputs]
        self._output_names = [each.name for each in self.outputs]
        self._numbered = all(name.partition("_")[0] == "output" for name in self._output_names)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the example's tensors, in order or by name.

        Gives one tensor, a flat tuple, or a dict if the model's outputs have names.
        """
        plain = not kwargs and all(isinstance(each, torch.Tensor) for each in args)
        outputs = self._core.run(list(args) if plain else self._arrange(args, kwargs))
        if not self._numbered:
            return dict(zip(self._output_names, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        def tensors_in(value: Any, name: str) -> Tensors:
            found: Tensors = {}
            map_tensors(value, name, found.setdefault)
            if not found and value is not None:
                raise _C.Error(
                    f"[Program] the argument {name} is a {type(value).__name__}, but a program "
                    "takes only tensors. The example fixed the other arguments: leave them out."
                )
            return found

        tensors = [each for i, arg in enumerate(args) for each in tensors_in(arg, str(i)).values()]
        named = {k: v for key, arg in kwargs.items() for k, v in tensors_in(arg, key).items()}
        wanted = self._input_names[len(tensors) :]
        if named.keys() != set(wanted):
            raise _C.Error(
                f"[Program] after {len(tensors)} positional tensor(s) it takes {wanted}, "
                f"but got {list(named)}."
            )
        return tensors + [named[name] for name in wanted]

    def float_operators(self) -> list[_C.FloatOperator]:
        """The calls that compute in floating point, each with the reason."""
        return self._core.float_operators()

    def save(self, path: Path) -> None:
        """Writes one safetensors file, which `load_program` reads in Python or in C++."""
        self._core.save(path)


@contextlib.contextmanager
def _announcing_export() -> Iterator[None]:
    """Makes `torch.compiler.is_compiling()` true, as torch.export does."""
    compiler: Any = torch.compiler
    if hasattr(compiler, "_session_flags"):  # torch 2.16 has a flag for each thread.
        with compiler._session_flags(compiler._IS_COMPILING):
            yield
        return
    with _export_flag:
        before = compiler._is_compiling_flag
        compiler._is_compiling_flag = True
        try:
            yield
        finally:
            compiler._is_compiling_flag = before


def _capture(
    function: str, net: Network, example: Any, run: Callable[[_C.Network, Form], Result]
) -> Result:
    if not isinstance(net, Network):
        raise _C.Error(
            f"[{function}] net is a {type(net).__name__}. Give it netfold.wrap(model, ...)."
        )
    if net._adapter.forward_fn is not None:
        raise _C.Error(
            f"[{function}] the network was wrapped with forward_fn, so it is not one call of the "
            "model. Wrap a module whose forward does that work."
        )
    try:
        return run(net._core, to_form(example))
    except _C.ValueDependence:
        # Libraries such as transformers look at values only for shortcuts, like dropping a mask of
        # ones, and leave those out for an exporter.
        with _announcing_export():
            return run(net._core, to_form(example))


def export_onnx(
    net: Network,
    example: Any,
    path: Path,
    *,
    batch_axis: int | None = 0,
    sequence_axis: int | None = None,
    input_axes: InputAxes | None = None,
    external_data_above: int | None = None,
) -> None:
    """Writes the network, with all its hooks, as a standard ONNX file. An error leaves no file.

    Args:
        batch_axis: The axis that may have any size later, in each input that is as long there as
            the first. None fixes the batch size.
        sequence_axis: The same for a sequence's length.
        input_axes: `(batch_axis, sequence_axis)` for inputs that differ, by name.
        external_data_above: With more bytes of weights than this, 2 GB by default, they go into a
            second file, `path` + ".data".
    """
    axes = _C.DynamicAxes(batch_axis, sequence_axis, dict(input_axes or {}))
    _capture(
        "export_onnx",
        net,
        example,
        lambda core, form: _C.export_onnx(core, form, path, axes, external_data_above),
    )


def freeze(
    net: Network,
    example: Any,
    *,
    batch_axis: int | None = 0,
    sequence_axis: int | None = None,
    input_axes: InputAxes | None = None,
) -> Program:
    """A program that runs the quantized layers in integers. The axes are as in `export_onnx`."""
    axes = _C.DynamicAxes(batch_axis, sequence_axis, dict(input_axes or {}))
    return Program(_capture("freeze", net, example, lambda core, form: _C.freeze(core, form, axes)))


def load_program(path: Path) -> Program:
    """Reads what `Program.save` wrote, and checks it."""
    return Program(_C.load_program(path))


def _run_onnx(path: Path, inputs: Tensors, names: list[str]) -> Tensors:
    import onnx
    import onnxruntime  # type: ignore[import-untyped]

    model = onnx.load(os.fspath(path), load_external_data=False)
    computed = {name for node in model.graph.node for name in node.output}
    for name in (computed & set(names)) - {output.name for output in model.graph.output}:
        model.graph.output.add().name = name
    options = onnxruntime.SessionOptions()
    # Without VNNI, its fastest kernels saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path",
        os.path.dirname(os.path.abspath(path)),
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    results = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    return {
        output.name: torch.from_numpy(result)
        for output, result in zip(session.get_outputs(), results, strict=True)
    }


def compare(
    net: Network, example: Any, deployed: Program | Path, *, min_snr_db: float | None = None
) -> _C.Comparison:
    """Compares a program, or an ONNX file in ONNX Runtime, with the network, layer by layer.

    `first_divergence` names the first layer whose signal-to-noise ratio is below `min_snr_db`,
    which is 15 by default.
    """
    other = (
        deployed._core if isinstance(deployed, Program) else functools.partial(_run_onnx, deployed)
    )
    return _capture(
        "compare", net, example, lambda core, form: _C.compare(core, form, other, min_snr_db)
    )
