"""Repeats each kind of work for a long time, and fails if memory grows.

An argument divides the counts.
"""

import ctypes
import gc
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import netfold

# More than this between the first tenth and the end is a failure.
ALLOWED_KILOBYTES = 64
ALLOWED_OBJECTS = 500
CONFIG = {
    "compression": [
        {"algorithm": "magnitude_sparsity", "sparsity_init": 0.3},
        {"algorithm": "quantization"},
    ]
}


class Model(nn.Module):
    """A loop, and a branch that is never recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.cell, self.head = nn.Linear(8, 16), nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x: torch.Tensor, steps: int = 2, detour: bool = False) -> torch.Tensor:
        h = self.stem(x.sin() if detour else x).relu()
        for _ in range(steps):
            h = (self.cell(h) + h).tanh()
        return self.head(h)


def heap_kilobytes() -> float:
    """What malloc has handed out: `hblkhd` and `uordblks` of glibc's `struct mallinfo2`."""

    class Heap(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    counts = mallinfo().counts
    return (counts[4] + counts[7]) / 1024


def measure() -> tuple[float, int, float]:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return heap_kilobytes(), sys.getallocatedblocks(), pages * resource.getpagesize() / 2**20


def stays_flat(name: str, count: int, work: Callable[[int], Any]) -> bool:
    for index in range(count // 10):
        work(index)
    heap, objects, early = measure()
    for index in range(count // 10, count):
        work(index)
    last_heap, last_objects, last = measure()
    heap, objects = last_heap - heap, last_objects - objects
    print(f"{name:44} {count:8} {heap:+14.1f} {early:10.1f} {last:8.1f} {objects:+8}", flush=True)
    return heap <= ALLOWED_KILOBYTES and objects <= ALLOWED_OBJECTS


def main(divisor: int = 1) -> bool:
    forwards, x = 100_000 // divisor, torch.randn(8, 8)

    def compressed(model: nn.Module) -> netfold.Network:
        net = netfold.wrap(model, x)
        netfold.compress(net, CONFIG, [x])
        return net

    net, scripted = compressed(Model()), torch.jit._script.script(Model())
    program = netfold.freeze(net, x)
    optimizer = torch.optim.SGD(net.parameters(), 1e-4)

    @torch.no_grad()
    def forward(index: int) -> None:
        net(x[: 1 + index % 8], 1 + index % 5, index % 3 == 0)

    def train(index: int) -> None:
        optimizer.zero_grad()
        net(x[: 1 + index % 8]).square().mean().backward()
        optimizer.step()

    def cycle(model: nn.Module) -> None:
        compressed(model)(x).sum().backward()

    print(
        f"{'From Python':44} {'Rounds':>8} {'Heap growth KB':>14} {'MB early':>10} {'MB last':>8} "
        f"{'Objects':>8}"
    )
    flat = [
        stays_flat("Forwards, a third of them unrecorded", forwards, forward),
        stays_flat("Training steps", forwards // 10, train),
        stays_flat("Runs of a frozen program", forwards, lambda index: program(x[: 1 + index % 8])),
        stays_flat("wrap, compress, a forward, destroy", forwards // 100, lambda _: cycle(Model())),
        stays_flat("The same on a TorchScript module", forwards // 100, lambda _: cycle(scripted)),
    ]
    return all(flat)


if __name__ == "__main__":
    sys.exit(0 if main(*map(int, sys.argv[1:])) else 1)
