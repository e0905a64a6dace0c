"""A quantization-aware training step on a GPU, as a multiple of the plain model's.

PyTorch's operators get the input and the weight of each convolution and linear layer. netfold also
quantizes the operands of sums and of attention, as it does by default.
"""

import argparse
import copy
from collections.abc import Callable
from typing import Any

import torch
from timing import Job, medians
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrize
from workloads import Encoder, images, vision_model

import netfold

MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], torch.Tensor]]] = {
    "ResNet-50": (lambda: vision_model("resnet50"), lambda: images(128)),
    "BERT-base": (lambda: Encoder("bert"), lambda: torch.randint(1000, (64, 256))),
}
STEPS = 3


class Learned(nn.Module):
    """PyTorch's operators with a learned step, which is the work that netfold does."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 0.05 if channels == 1 else 0.002))
        self.zero_point = nn.Parameter(torch.zeros(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        arguments = (x.float(), self.scale, self.zero_point)
        if len(self.scale) == 1:
            return torch._fake_quantize_learnable_per_tensor_affine(*arguments, -128, 127)
        return torch._fake_quantize_learnable_per_channel_affine(*arguments, 0, -128, 127)


def observed(channels: int) -> nn.Module:
    """torch.ao's default for training: fused, with ranges from moving averages."""
    config = quantization.get_default_qat_qconfig("x86")
    return config.activation() if channels == 1 else config.weight()  # type: ignore[no-any-return]


def with_operators(model: nn.Module, make: Callable[[int], nn.Module]) -> nn.Module:
    model = copy.deepcopy(model)
    for layer in [each for each in model.modules() if isinstance(each, nn.Conv2d | nn.Linear)]:
        layer.on_input = make(1).cuda()
        layer.register_forward_pre_hook(lambda layer, inputs: layer.on_input(inputs[0]))
        on_weight = make(len(layer.weight)).cuda()
        parametrize.register_parametrization(layer, "weight", on_weight, unsafe=True)
    return model


def training(model: nn.Module, x: torch.Tensor, autocast: bool, fused: bool = True) -> Job:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-6, fused=True)

    def run() -> None:
        netfold.use_fused_cuda_kernels(fused)
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, autocast):
                loss = model(x).float().square().mean()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    return run


def peak_gigabytes(job: Job) -> float:
    job()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    job()
    return (torch.cuda.max_memory_allocated() - before) / 2**30


def compare(name: str, autocast: bool, profile: bool) -> None:
    make, inputs = MODELS[name]
    model, x = make().cuda().eval(), inputs().cuda()
    if x.dim() == 4:
        layout: Any = {"memory_format": torch.channels_last}
        model, x = model.to(**layout), x.to(**layout)
    net = netfold.wrap(copy.deepcopy(model), x[:8])
    netfold.compress(net, {"compression": {"algorithm": "quantization"}}, x.split(8))
    sides = {
        "plain": training(copy.deepcopy(model), x, autocast),
        "netfold": training(net, x, autocast),
        "netfold, not fused": training(net, x, autocast, fused=False),
        "PyTorch, learned": training(with_operators(model, Learned), x, autocast),
        "PyTorch, observed": training(with_operators(model, observed), x, autocast),
    }
    peaks = [peak_gigabytes(job) for job in sides.values()]
    times = medians(list(sides.values()), rounds=5)
    print(f"{name}, {'bfloat16 autocast' if autocast else 'TF32'}")
    for side, seconds, peak in zip(sides, times, peaks, strict=True):
        row = f"{seconds / STEPS * 1e3:7.1f} ms {seconds / times[0]:6.2f} {peak:6.1f} GB"
        print(f"  {side:20}{row}", flush=True)
    for side in ("plain", "netfold") if profile else ():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as found:
            sides[side]()
        print(found.key_averages().table("self_device_time_total", 25, max_name_column_width=90))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--profile", action="store_true", help="list the slowest kernels")
    args = parser.parse_args()
    if not torch.cuda.is_available() or not netfold.has_fused_cuda_kernels():
        parser.error("it needs a GPU, and a build with the CUDA kernels")
    torch.set_float32_matmul_precision("high")
    print(torch.cuda.get_device_name(), "and PyTorch", torch.__version__)
    for name in args.models:
        for autocast in (False, True):
            compare(name, autocast, args.profile)


if __name__ == "__main__":
    main()
