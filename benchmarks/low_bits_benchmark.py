"""Pretrained ResNet-18 with 4-bit weights and activations, and its first and last layers at 8.

reconstruction  How much of the gap between nearest rounding and float it closes, and how fast.
accuracy_aware  The drop on the calibration images that it searches on, and on the others.
memory          What reconstruction adds at its peak, on random images and on ten times as many.
"""

import argparse
import functools
import multiprocessing
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import torchvision
from tasks import TASKS, Task, batches, score
from timing import seconds_and_megabytes

import netfold

ENDS = {"conv1": {"bits": 8}, "fc": {"bits": 8}}


def four_bits(**keys: Any) -> dict[str, Any]:
    section = {"algorithm": "quantization", "weights": {"bits": 4}, "activations": {"bits": 4}}
    overrides = {"weights": ENDS, "activations": ENDS}
    return {"compression": {**section, "scope_overrides": overrides, **keys}}


def report(title: str, task: Task, reference: torch.Tensor, metric: Any = None, **keys: Any) -> Any:
    """Returns the top-1, the network and its statistics."""
    data = list(batches(task.calibration, 4))
    start = time.perf_counter()
    net = netfold.wrap(task.model, data[0])
    statistics = netfold.compress(net, four_bits(**keys), data, metric=metric).statistics()
    seconds = time.perf_counter() - start
    result = score(task.logits(net), reference, task.labels)
    print(f"{title:18}{result} {seconds:8.0f}", flush=True)
    return result.accuracy, net, statistics["quantization"]


def reconstruction(task: Task, reference: torch.Tensor, top1: float) -> None:
    nearest, *_ = report("nearest", task, reference)
    learned, *_ = report("reconstruction", task, reference, reconstruction=True)
    print(f"It closes {(learned - nearest) / (top1 - nearest):.0%} of the gap.")


def accuracy_aware(task: Task, reference: torch.Tensor, top1: float) -> None:
    def metric(net: netfold.Network) -> float:
        logits = torch.cat([net(*batch) for batch in batches(task.calibration, 8)])
        return score(logits, logits, task.calibration_labels).accuracy

    for drop in (1, 3):
        goal = {"max_drop": drop}
        held_out, net, found = report(
            f"max_drop {drop}", task, reference, metric, accuracy_aware=goal
        )
        bits = Counter(row.values.get("bits", 32) for row in found.tables["precisions"])
        print(
            f"  Drop where it searched {found.values['reached']:.2f}, elsewhere "
            f"{top1 - held_out:.2f}; groups by bits {dict(bits)}; "
            f"{net.cost().stored_bytes / 1e6:.1f} MB, {net.cost().bit_operations / 1e9:.0f} G bit "
            "operations"
        )


def added_megabytes(samples: int, budget: int) -> float:
    shape = (4, 3, 96, 96)

    class Images:
        def __iter__(self) -> Any:
            return (torch.randn(shape) for _ in range(samples // shape[0]))

    net = netfold.wrap(torchvision.models.resnet18().eval(), torch.randn(shape))
    keys = {"iterations": 5, "num_samples": samples, "cache": {"memory_mb": budget}}
    job = functools.partial(netfold.compress, net, four_bits(reconstruction=keys), Images())
    return seconds_and_megabytes(job)[1]


def memory() -> None:
    # Each figure needs a process of its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for samples, budget in ((128, 0), (128, 64), (1280, 64)):
            added = pool.apply(added_megabytes, (samples, budget))
            print(f"{samples} samples, a budget of {budget} MB: {added:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["reconstruction", "accuracy_aware", "memory"])
    parser.add_argument("data", nargs="?", type=Path, help="the folder that tasks.py describes")
    args = parser.parse_args()
    if args.part == "memory":
        memory()
        return
    if args.data is None:
        parser.error(f"{args.part} needs the data folder")
    task = TASKS["ResNet-18"](args.data)
    reference = task.logits(task.model)
    top1 = score(reference, reference, task.labels).accuracy
    print(f"{'':18}{'top-1':>8} {'agreement':>9} {'dB':>7} {'seconds':>8}\n{'float':18}{top1:8.2f}")
    (reconstruction if args.part == "reconstruction" else accuracy_aware)(task, reference, top1)


if __name__ == "__main__":
    main()
