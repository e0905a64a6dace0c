"""Times ResNet-50 with half its MACs removed, masked and shrunk, against the plain model.

The sides alternate, and each figure is a median. Weights are random.
"""

import functools

import torch
import torchvision
from timing import Job, warm_medians

import netfold

EVERYWHERE = {"prune_first_conv": True, "prune_downsample_convs": True}


@torch.no_grad()
def measure(title: str, params: dict[str, bool]) -> None:
    model = torchvision.models.resnet50().eval()
    net = netfold.wrap(model, torch.randn(1, 3, 224, 224))
    algorithm = {"algorithm": "filter_pruning", "params": {"pruning_flops_target": 0.5, **params}}
    netfold.compress(net, {"compression": algorithm})
    shrunk = netfold.shrink(net)
    for batch, rounds in ((1, 31), (8, 7)):
        images = torch.randn(batch, 3, 224, 224)
        jobs: list[Job] = [functools.partial(each, images) for each in (model, net, shrunk)]
        plain, masked, small = warm_medians(jobs, rounds)
        print(
            f"{title:<16}{batch:>6}{1 - shrunk.cost().macs / net.cost().macs:>9.1%}"
            f"{1e3 * plain:>10.1f}{masked / plain:>14.2f}{plain / small:>16.2f}"
        )


def main() -> None:
    print(f"{'':<16} batch  removed plain, ms  masked, time  shrunk, speed-up")
    measure("default layers", {})
    measure("every layer", EVERYWHERE)


if __name__ == "__main__":
    main()
