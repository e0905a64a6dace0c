"""Times deployed INT8 models beside ONNX Runtime and OpenVINO, and checks what they predict.

  speed      Random weights. Milliseconds for float eager, `freeze`, netfold's ONNX file in ONNX
             Runtime and in OpenVINO, and the output of ONNX Runtime's own quantizer; and sizes.
  agreement  Pretrained models: how closely each runtime follows the simulation. Needs --data.
  headline   Pretrained ResNet-50 with half its MACs pruned, shrunk, quantized and frozen. Needs
             --data.

Each runtime's threads spin for a while after a call, so the sides take turns in short bursts with a
pause between them. Each time is a median.
"""

import argparse
import importlib.util
import logging
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime import quantization
from python_benchmark import WORKLOADS, Workload, images, vision_model
from tasks import TASKS, Inputs, Task, batches, score
from torch import nn

import netfold

Run = Callable[..., torch.Tensor]
INT8 = {"compression": {"algorithm": "quantization"}}
MODELS = {
    "ResNet-50": Workload(lambda: vision_model("resnet50"), images),
    **{name: WORKLOADS[name] for name in ("MobileNetV2", "DistilBERT", "RegNetY-400MF")},
}
ROUNDS = 3
PAUSE = 0.21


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


def print_times(title: str, sides: dict[str, Run], x: torch.Tensor, seconds: float) -> None:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, run in sides.items():
            time.sleep(PAUSE)
            if not times[name] or min(times[name]) < seconds:
                run(x)
            end = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < end:
                run(x)
                times[name].append(time.perf_counter() - start)
    medians = [f"{name} {1000 * statistics.median(each):.2f}" for name, each in times.items()]
    print(f"{title}, batch {len(x)}, ms:", " | ".join(medians), flush=True)


def speed(name: str, folder: Path, args: argparse.Namespace) -> None:
    workload = MODELS[name]
    model, data = workload.make().eval(), [workload.inputs(1) for _ in range(4)]
    net = netfold.wrap(model, data[0], record_training=False)
    netfold.export_onnx(net, data[0], folder / "float.onnx")
    netfold.compress(net, INT8, data)
    netfold.export_onnx(net, data[0], folder / "int8.onnx")
    program = netfold.freeze(net, data[0])
    program.save(folder / "int8.safetensors")
    whole, *smaller = (
        (folder / file).stat().st_size for file in ("float.onnx", "int8.onnx", "int8.safetensors")
    )
    print(f"{name}: float {whole / 1e6:.1f} MB, INT8 ONNX {smaller[0] / whole:.1%},", end=" ")
    print(f"program {smaller[1] / whole:.1%}")
    sides = {"float": model, "freeze": program, "ORT": in_onnx_runtime(folder / "int8.onnx")}
    sides |= quantized_by_onnx_runtime(model, data, folder, workload.transformer)
    for batch in args.batches:
        x = workload.inputs(batch)
        print_times(name, sides | in_openvino(folder / "int8.onnx", (x,)), x, args.seconds)


def calibrated(task: Task, config: dict[str, Any], samples: int) -> netfold.Network:
    net = netfold.wrap(task.model, next(batches(task.calibration, 1)), record_training=False)
    netfold.compress(net, config, list(batches(task.calibration, 8, samples)))
    return net


def agreement(name: str, folder: Path, args: argparse.Namespace) -> None:
    task = TASKS[name](args.data)
    net, example = calibrated(task, INT8, args.calibration), next(batches(task.calibration, 1))
    netfold.export_onnx(net, example, folder / "int8.onnx")
    sides = {"freeze": netfold.freeze(net, example), "ORT": in_onnx_runtime(folder / "int8.onnx")}
    sides |= in_openvino(folder / "int8.onnx")
    logits = {side: task.logits(run, args.limit) for side, run in {"net": net, **sides}.items()}
    print(f"{name}, {len(logits['net'])} samples: top-1, agreement, signal to noise")
    pairs = [(side, "net") for side in sides] + [("net", "freeze")]
    for side, reference in pairs + [("OpenVINO", "ORT")] * ("OpenVINO" in sides):
        result = score(logits[side], logits[reference], task.labels)
        print(f"  {side + ' against ' + reference:24}{result}", flush=True)


def headline(folder: Path, args: argparse.Namespace) -> None:
    task = TASKS["ResNet-50"](args.data)
    pruning = {
        "algorithm": "filter_pruning",
        "params": {"schedule": "baseline", "pruning_flops_target": 0.5},
        "initializer": {"batchnorm_adaptation": {"num_bn_adaptation_samples": args.calibration}},
    }
    net = netfold.shrink(calibrated(task, {"compression": pruning}, args.calibration))
    data = list(batches(task.calibration, 8, args.calibration))
    netfold.compress(net, INT8, data)
    (x,) = next(batches(task.evaluation, 1))
    program = netfold.freeze(net, x)
    print(f"Pruned ResNet-50, not fine-tuned: {net.cost().macs / 1e9:.2f} GMACs")
    sides = {"float": task.model, "freeze": program}
    sides |= quantized_by_onnx_runtime(task.model, [data[0][0]], folder)
    for batch in args.batches:
        print_times("Headline", sides, task.evaluation[0][:batch], args.seconds)
    logits = task.logits(program, args.limit)
    print(f"Top-1 on {len(logits)} images: {score(logits, logits, task.labels).accuracy:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["speed", "agreement", "headline"])
    parser.add_argument("--models", nargs="+", choices=list(MODELS | TASKS), help="default: all")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side and batch")
    parser.add_argument("--data", type=Path, help="the folder that tasks.py describes")
    parser.add_argument("--calibration", type=int, default=128, help="samples to calibrate on")
    parser.add_argument("--limit", type=int, help="samples to evaluate; all by default")
    args = parser.parse_args()
    if args.part in ("agreement", "headline") and args.data is None:
        parser.error(f"{args.part} needs --data")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.disable_telemetry_events()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        if args.part == "headline":
            headline(Path(folder), args)
            return
        measure, known = (agreement, TASKS) if args.part == "agreement" else (speed, MODELS)
        for name in args.models or known:
            if name not in known:
                parser.error(f"{measure.__name__} knows {', '.join(known)}, but not {name}")
            measure(name, Path(folder), args)


if __name__ == "__main__":
    main()
