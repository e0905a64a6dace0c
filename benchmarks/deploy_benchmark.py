"""Times deployed INT8 models beside ONNX Runtime and OpenVINO, and checks what they predict.

speed      Random weights. Milliseconds for float eager, `freeze`, netfold's ONNX file in ONNX
           Runtime and in OpenVINO, and the output of ONNX Runtime's own quantizer; and sizes.
agreement  Pretrained models: how closely each runtime follows the simulation. Needs --data.
headline   Pretrained ResNet-50 with half its MACs pruned, shrunk, quantized and frozen. Needs
           --data.
"""

import argparse
import functools
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from runtimes import Run, in_onnx_runtime, in_openvino, quantized_by_onnx_runtime
from tasks import TASKS, Task, batches, score
from timing import burst_medians
from workloads import WORKLOADS, Workload, images, vision_model

import netfold

INT8 = {"compression": {"algorithm": "quantization"}}
MODELS = {
    "ResNet-50": Workload(lambda: vision_model("resnet50"), images),
    **{name: WORKLOADS[name] for name in ("MobileNetV2", "DistilBERT", "RegNetY-400MF")},
}


def print_times(title: str, sides: dict[str, Run], x: torch.Tensor, seconds: float) -> None:
    times = burst_medians([functools.partial(run, x) for run in sides.values()], seconds)
    medians = [f"{name} {1000 * each:.2f}" for name, each in zip(sides, times, strict=True)]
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
