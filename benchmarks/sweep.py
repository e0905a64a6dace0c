"""Wraps, counts, quantizes and trains models from torchvision, timm and transformers.

Prints one line for each model, and exits with 1 if any fails.
"""

import argparse
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence

import torch
from sweep_models import CASES, QUICK, Case
from torch import nn

import netfold

INT8 = {"compression": {"algorithm": "quantization"}}
CONTRACTIONS = ("convolution", "product", "recurrent", "embedding")


class Failure(Exception):
    """A check that a model did not pass."""


def require_none(problem: str, names: Sequence[str]) -> None:
    if names:
        raise Failure(f"{problem} ({len(names)}): {', '.join(names[:4])}")


def tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors(item)


@torch.no_grad()
def enliven(case: Case) -> None:
    """Fresh models have heads and residual branches of zeros, and batch norms that let the signal
    die out. Either would hide a wrong result."""
    for parameter in case.model.parameters():
        if not parameter.any():
            parameter.normal_(std=0.02)
    norms = [each for each in case.model.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 0.9
    if norms:
        case.model.train()(**case.training)
    case.model.eval()


def check_output(case: Case, net: netfold.Network, inputs: Mapping[str, object]) -> None:
    expected, actual = list(tensors(case.model(**inputs))), list(tensors(net(**inputs)))
    if not all(tensor.numel() and tensor.isfinite().all() for tensor in expected):
        raise Failure("the plain output is empty or not finite, so comparing proves nothing")
    exact = {} if case.fused else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(actual, expected, **exact)


def check_unseen(case: Case, net: netfold.Network) -> None:
    if not case.branches:
        require_none("unseen operators at the second size", net.unseen())
    elif not net.unseen():
        raise Failure("it is listed as branching, but ran no unseen operator")


def called_layers(case: Case) -> set[str]:
    """The weighted layers that the plain model calls, found without netfold's graph."""
    called: set[str] = set()
    handles = [
        module.register_forward_pre_hook(lambda *_, name=name: called.add(name))
        for name, module in case.model.named_modules()
        if isinstance(module, nn.modules.conv._ConvNd | nn.Linear)
        # Whisper's table of positions is an Embedding whose forward only indexes it.
        or type(module).forward is nn.Embedding.forward
    ]
    case.model(**case.example)
    for handle in handles:
        handle.remove()
    return called


def quantizers_of(net: netfold.Network) -> list[netfold.InsertionCommand]:
    return [hook for hook in net.hooks if hook.name == "quantizer"]


def check_placement(case: Case, net: netfold.Network) -> None:
    quantized = {(hook.point.address, hook.point.port) for hook in quantizers_of(net)}
    weights = {
        (node.address, index): node.module
        for node in net.graph
        if node.runs_in_eval and any(map(node.is_a, CONTRACTIONS))
        for index, port in enumerate(node.ports)
        # A module without parameters has only tables, such as a rotary embedding's frequencies.
        if port.channel_axis is not None
        and list(case.model.get_submodule(node.module).parameters())
    }
    require_none("weights in float", [key[0] for key in weights if key not in quantized])
    covered = {id(case.model.get_submodule(path)) for path in weights.values()}
    missed = [
        name for name in called_layers(case) if id(case.model.get_submodule(name)) not in covered
    ]
    require_none("layers without a weight quantizer", sorted(missed))


def gradients(model: nn.Module, case: Case) -> dict[str, torch.Tensor]:
    model.train().zero_grad()
    outputs = tensors(model(**case.training))
    torch.stack([each.square().mean() for each in outputs if each.requires_grad]).sum().backward()
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def check_training(case: Case, net: netfold.Network) -> None:
    found = gradients(net, case)
    require_none("gradients not finite", [k for k, v in found.items() if not v.isfinite().all()])
    missing = {name for name, each in net.named_parameters() if each.requires_grad} - set(found)
    # A weight may lack a gradient only if it lacks one in the plain model too.
    if any(not name.startswith("netfold.") for name in missing):
        require_none(
            "weights without a gradient", sorted(missing & set(gradients(case.model, case)))
        )
    graph = net.graph
    untrained = [
        hook.point.address
        for hook in quantizers_of(net)
        if graph[hook.point.address].runs_in_training
        and dict(hook.fn.named_parameters())["range"].grad is None
    ]
    require_none("quantizers without a gradient", untrained)
    hooked = {hook.point.address for hook in quantizers_of(net)}
    quantized = {graph[address].module for address in hooked}
    bypassed = [
        node.address
        for node in graph
        if node.module in quantized
        and node.address not in hooked
        and any(port.channel_axis is not None for port in node.ports)
    ]
    require_none("layers that train in float", bypassed)


def check(name: str) -> str:
    """Raises at the first check that fails, and otherwise describes the result."""
    torch.manual_seed(0)
    case = CASES[name]()
    enliven(case)
    net = netfold.wrap(case.model, case.example)
    nodes = len(net.graph)
    with torch.no_grad():
        check_output(case, net, case.example)
        require_none("unseen operators on the example", net.unseen())
        check_output(case, net, case.resized)
        check_unseen(case, net)
        require_none("uncounted operators", list(net.cost().uncounted))
        controller = netfold.compress(net, INT8, [case.example])
        check_placement(case, net)
        for inputs in (case.example, case.resized):
            if not all(each.isfinite().all() for each in tensors(net(**inputs))):
                raise Failure("the INT8 output is not finite")
    check_training(case, net)
    counts = controller.statistics()["quantization"].values
    return (
        f"{nodes:5} nodes, {counts['weight_quantizers']:3.0f} weight and "
        f"{counts['activation_quantizers']:3.0f} activation quantizers"
        + ("; equal within rounding" if case.fused else "")
        + (f"; branches: {case.branches}" if case.branches else "")
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a model's name")
    parser.add_argument("--quick", action="store_true", help="only the subset that the tests run")
    parser.add_argument("--verbose", action="store_true", help="print each failure's traceback")
    args = parser.parse_args()
    names = QUICK if args.quick else list(CASES)
    for part in args.names:
        if not any(part in name for name in names):
            parser.error(f"no model's name contains {part!r}. The models: {', '.join(names)}")
    names = [name for name in names if any(part in name for part in args.names or [""])]

    failed = 0
    for name in names:
        start = time.perf_counter()
        try:
            verdict, detail = "ok", check(name)
        except Exception as error:
            failed += 1
            verdict, detail = "FAIL", f"{type(error).__name__}: {' '.join(str(error).split())}"
            if args.verbose:
                traceback.print_exc()
        print(f"{verdict:4} {name:48} {time.perf_counter() - start:5.1f} s {detail}", flush=True)
    print(f"{len(names) - failed} of {len(names)} models passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
