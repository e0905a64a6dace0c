"""The models that the benchmarks time, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


class Loop(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.a = nn.Linear(64, 64)
        self.b = nn.Linear(64, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = torch.zeros_like(x[0])
        for t in range(x.size(0)):
            h = torch.tanh(self.a(x[t]) + self.b(h))
        return h


class Encoder(nn.Module):
    """A text encoder of the transformers library, at its default size."""

    def __init__(self, kind: str) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        super().__init__()
        self.body = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind))

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.body(tokens).last_hidden_state


class DeepResNet(nn.Module):
    """Ten times the blocks of ResNet-18, all as wide as its first."""

    def __init__(self) -> None:
        from torchvision.models.resnet import BasicBlock

        super().__init__()
        blocks = [BasicBlock(64, 64) for _ in range(80)]
        for block in blocks:
            # Keeps the activations from growing with the depth.
            nn.init.constant_(block.bn2.weight, 0.1)
        # NNCF cannot wrap a bare nn.Sequential.
        self.body = nn.Sequential(nn.Conv2d(3, 64, 16, 16), *blocks, nn.Conv2d(64, 10, 1))

    def forward(self, x: torch.Tensor) -> Any:
        return self.body(x)


def vision_model(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name)  # type: ignore[no-any-return]


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224)


def tokens(batch: int) -> torch.Tensor:
    return torch.randint(1000, (batch, 64))


@dataclass(frozen=True)
class Workload:
    make: Callable[[], nn.Module]
    inputs: Callable[[int], torch.Tensor]
    transformer: bool = False
    # Its input's first axis is time. It has no channels to prune, and is not deployed.
    recurrent: bool = False
    # Also through the command-line tool.
    tool: bool = False
    # To calibrate on.
    samples: int = 100
    # Peers calibrate too. At ten times the size, each takes minutes or overflows its stack.
    peers_calibrate: bool = True


WORKLOADS = {
    "Loop": Workload(Loop, lambda batch: torch.randn(100, batch, 64), recurrent=True),
    "ResNet-18": Workload(lambda: vision_model("resnet18"), images, tool=True),
    "MobileNetV2": Workload(lambda: vision_model("mobilenet_v2"), images),
    "DistilBERT": Workload(lambda: Encoder("distilbert"), tokens, transformer=True),
    # Held out: do not tune on these two.
    "RegNetY-400MF": Workload(lambda: vision_model("regnet_y_400mf"), images, tool=True),
    "ELECTRA-small": Workload(lambda: Encoder("electra"), tokens, transformer=True),
    "10x steps": Workload(
        Loop, lambda batch: torch.randn(1000, batch, 64), recurrent=True, peers_calibrate=False
    ),
    "10x depth": Workload(DeepResNet, images, peers_calibrate=False),
    "10x samples": Workload(
        Loop,
        lambda batch: torch.randn(100, batch, 64),
        recurrent=True,
        samples=1000,
        peers_calibrate=False,
    ),
}
