"""The peak memory of a process that calibrates on a stream of 100 samples, and of 1,000."""

import multiprocessing
import resource
from collections.abc import Iterator

import torch
from torch import nn

import netfold

RANGE_TYPES = [None, "percentile", "mean_percentile", "mse"]


def workload(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    import torchvision

    if name == "ResNet-18":
        return torchvision.models.resnet18(), (4, 3, 96, 96)
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return nn.TransformerEncoder(layer, 2), (4, 64, 256)


def peak_megabytes(name: str, range_type: str | None, samples: int) -> float:
    model, shape = workload(name)

    def stream() -> Iterator[torch.Tensor]:
        while True:
            yield torch.randn(shape)

    section = {"num_init_samples": samples} | ({"type": range_type} if range_type else {})
    config = {"compression": {"algorithm": "quantization", "initializer": {"range": section}}}
    netfold.compress(netfold.wrap(model.eval(), torch.randn(shape)), config, stream())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    print(f"{'Model':12} {'Range type':16} {'MB at 100':>10} {'MB at 1,000':>12}")
    # Each figure needs a process of its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in ("ResNet-18", "Encoder"):
            for range_type in RANGE_TYPES:
                few, many = (pool.apply(peak_megabytes, (name, range_type, n)) for n in (100, 1000))
                print(
                    f"{name:12} {range_type or 'default':16} {few:10.0f} {many:12.0f}", flush=True
                )


if __name__ == "__main__":
    main()
