"""INT8 post-training quantization by netfold and by its peers, each with its default recipe."""

import contextlib
import importlib.util
import io
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tasks import Inputs
from torch import nn

import netfold


@dataclass(frozen=True)
class Quantized:
    model: nn.Module
    # The numbers of tensors that are rounded.
    weights: int
    activations: int


# Takes a model that it may change, the calibration samples, and whether it is a transformer.
Method = Callable[[nn.Module, Sequence[Inputs], bool], Quantized]


def with_netfold(model: nn.Module, data: Sequence[Inputs], transformer: bool) -> Quantized:
    net = netfold.wrap(model, data[0])
    # The limit lets a sample be a sequence whose first axis is time.
    initializer = {"range": {"num_init_samples": len(data) * len(data[0][0])}}
    config = {"compression": {"algorithm": "quantization", "initializer": initializer}}
    counts = netfold.compress(net, config, data).statistics()["quantization"].values
    return Quantized(net, int(counts["weight_quantizers"]), int(counts["activation_quantizers"]))


def load_nncf() -> Any:
    os.environ["NNCF_CI"] = "1"
    import nncf
    import nncf.torch

    # It warns if its kernels fail to compile, and then runs slower ones.
    nncf.set_log_level(logging.WARNING)
    return nncf


def with_nncf(model: nn.Module, data: Sequence[Inputs], transformer: bool) -> Quantized:
    nncf = load_nncf()
    with contextlib.redirect_stdout(io.StringIO()):
        model = nncf.quantize(
            model,
            nncf.Dataset(data),
            subset_size=len(data),
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
        )
    kind = nncf.torch.quantization.layers.BaseQuantizer
    names = [name for name, hook in model.named_modules() if isinstance(hook, kind)]
    # A weight's quantizer is a hook on its operator's second input.
    weights = sum(".pre_hooks." in name and "__1." in name for name in names)
    return Quantized(model, weights, len(names) - weights)


def with_torchao(model: nn.Module, data: Sequence[Inputs], transformer: bool) -> Quantized:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    example, shapes = data[0], None
    if len(example[0]) == 1:
        # Export would take a batch of 1 for a constant.
        example = tuple(torch.cat([tensor, tensor]) for tensor in example)
        shapes = [{0: torch.export.Dim.AUTO} for _ in example]
    exported = torch.export.export(model, example, dynamic_shapes=shapes)
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(exported.module(check_guards=False), quantizer)
    with torch.no_grad():
        for sample in data:
            prepared(*sample)
    converted = convert_pt2e(prepared)
    names = [str(node.target) for node in converted.graph.nodes]
    weights = sum("decomposed.dequantize_per_channel" in name for name in names)
    activations = sum("decomposed.quantize_per_tensor" in name for name in names)
    return Quantized(converted, weights, activations)


def installed_methods() -> dict[str, Method]:
    methods: dict[str, Method] = {"netfold": with_netfold}
    for name, method in (("NNCF", with_nncf), ("torchao", with_torchao)):
        if importlib.util.find_spec(name.lower()):
            methods[name] = method
        else:
            print(f"{name} is not installed, so it is left out. `./dev peers` installs it.")
    return methods
