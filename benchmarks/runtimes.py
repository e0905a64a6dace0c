"""ONNX Runtime and OpenVINO, each set up to run a file as fast as it can."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime import quantization
from tasks import Inputs
from torch import nn

Run = Callable[..., torch.Tensor]

onnxruntime.set_default_logger_severity(3)
onnxruntime.disable_telemetry_events()


def in_onnx_runtime(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def run(*inputs: torch.Tensor) -> torch.Tensor:
        feed = {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def in_openvino(path: Path, inputs: Inputs | None = None) -> dict[str, Run]:
    """Nothing if it is not installed. With `inputs`, it is compiled for just their shapes, and may
    use bfloat16 for what is not quantized."""
    if importlib.util.find_spec("openvino") is None:
        return {}
    os.environ["CI"] = "true"  # Switches its telemetry off.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if inputs:
        model.reshape({i: list(each.shape) for i, each in enumerate(inputs)})
    else:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(*given: torch.Tensor) -> torch.Tensor:
        arrays = [each.numpy() for each in given]
        return torch.from_numpy(request.infer(arrays, share_inputs=True)[0])

    return {"OpenVINO": run}


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, data: list[torch.Tensor]) -> None:
        self.feeds = iter({"x": each.numpy()} for each in data)

    def get_next(self) -> Any:
        return next(self.feeds, None)


def quantized_by_onnx_runtime(
    model: nn.Module, data: list[torch.Tensor], folder: Path, transformer: bool = False
) -> dict[str, Run]:
    """From PyTorch's own export. It recommends dynamic quantization for transformers."""
    plain, prepared = folder / "plain.onnx", folder / "prepared.onnx"
    axes = {"x": {0: "batch"}}
    torch.onnx.export(model, (data[0],), plain, input_names=["x"], dynamic_axes=axes, dynamo=False)
    quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        folder / "static.onnx",
        Samples(data),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    runs = {"ORT's own": in_onnx_runtime(folder / "static.onnx")}
    if transformer:
        quantization.quantize_dynamic(prepared, folder / "dynamic.onnx", per_channel=True)
        runs["ORT's dynamic"] = in_onnx_runtime(folder / "dynamic.onnx")
    return runs
