"""Removes 30% of the MACs of every torchvision classification family, BERT, GPT-2 and Llama.

netfold passes if no group stays masked, the share is met within two points, the shrunk network
equals the masked one at two input sizes, and it trains. Torch-Pruning, if it is installed, passes
if its result runs, has the same output shapes and fewer MACs. It is told the output layers and the
head counts, and where it fails it gets a second try on the feed-forward layers alone.

Times are in milliseconds: netfold's `wrap`, its `compress` and `shrink` together, and Torch-
Pruning's dependency graph and one step. Exits with 1 if netfold fails on any model.
"""

import argparse
import copy
import gc
import importlib.util
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from sweep import Failure, enliven, gradients, require_none, tensors
from sweep_models import CASES, Case
from torch import nn

import netfold

SHARE = 0.3
PARAMS = {"pruning_flops_target": SHARE, "prune_first_conv": True, "prune_downsample_convs": True}
CONFIG = {"compression": {"algorithm": "filter_pruning", "params": PARAMS}}
NAMES = [name for name in CASES if name.startswith("classification/")] + [
    f"transformers/{name}" for name in ("bert", "gpt2", "llama")
]
PEER_SECONDS = 15


@dataclass(frozen=True)
class Result:
    removed: float
    seconds: float
    wrap_seconds: float = 0
    note: str = ""


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    gc.collect()
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def prepare(name: str) -> Case:
    torch.manual_seed(0)
    case = CASES[name]()
    enliven(case)
    return case


def check(case: Case) -> Result:
    """Raises at the first check that fails."""
    masked: list[netfold.MaskedGroup] = []

    def prune() -> netfold.Network:
        netfold.compress(net, CONFIG)
        return netfold.shrink(net, on_masked=masked.append)

    more = [case.resized] if case.branches else []
    net, wrap_seconds = timed(lambda: netfold.wrap(case.model, case.example, more_examples=more))
    shrunk, seconds = timed(prune)
    require_none("groups that stay masked", [str(group) for group in masked])
    removed = 1 - shrunk.cost().macs / net.cost().macs
    if abs(removed - SHARE) > 0.02:
        raise Failure(f"{removed:.1%} of the MACs are removed")
    with torch.no_grad():
        for inputs in (case.example, case.resized):
            for actual, expected in zip(
                *(tensors(n(**inputs)) for n in (shrunk, net)), strict=True
            ):
                margin = 1e-4 * expected.abs().max().item()
                torch.testing.assert_close(actual, expected, rtol=0, atol=margin)
    found = gradients(shrunk, case)
    require_none("gradients not finite", [k for k, v in found.items() if not v.isfinite().all()])
    return Result(removed, seconds, wrap_seconds)


def peer_options(model: nn.Module, widths: set[int], feed_forward_only: bool) -> dict[str, Any]:
    """`widths` are those of the model's outputs."""
    ignored, heads = [], {}
    for name, module in model.named_modules():
        if isinstance(module, nn.MultiheadAttention):
            heads[module] = module.num_heads
            ignored += [module] if feed_forward_only else []
        elif isinstance(module, nn.Linear | nn.Conv2d):
            outputs, inputs = module.weight.shape[:2]
            widens = isinstance(module, nn.Linear) and outputs > inputs and "qkv" not in name
            ignored += [module] if outputs in widths or (feed_forward_only and not widens) else []
    ratio = 0.45 if feed_forward_only else 1 - (1 - SHARE) ** 0.5
    # Its defaults for these are dictionaries that all pruners share.
    groups: dict[str, Any] = {"in_channel_groups": {}, "out_channel_groups": {}}
    return {"ignored_layers": ignored, "num_heads": heads, "pruning_ratio": ratio, **groups}


def prune_with_peer(
    model: nn.Module, example: Any, forward_fn: Any, widths: set[int], feed_forward_only: bool
) -> None:
    import torch_pruning

    options = peer_options(model, widths, feed_forward_only)
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    torch_pruning.pruner.BasePruner(
        model, example, importance, round_to=8, forward_fn=forward_fn, **options
    ).step()


def run_peer(case: Case, feed_forward_only: bool) -> Result:
    importlib.import_module("torch_pruning")  # Before the clock starts.

    def outputs(model: nn.Module, inputs: Any = case.example) -> list[torch.Tensor]:
        return list(tensors(model(**inputs)))

    model = copy.deepcopy(case.model)
    with torch.no_grad():
        shapes = [each.shape for each in outputs(model)]
    widths = {shape[-1] for shape in shapes}
    _, seconds = timed(
        lambda: prune_with_peer(model, case.example, outputs, widths, feed_forward_only)
    )
    if hasattr(model, "conv_proj"):  # As its README does for torchvision's ViT.
        model.hidden_dim = model.get_submodule("conv_proj").out_channels
    with torch.no_grad():
        if [each.shape for each in outputs(model)] != shapes:
            raise Failure("the outputs have other shapes")
    macs = [
        netfold.wrap(m, case.example, record_training=False).cost().macs
        for m in (model, case.model)
    ]
    if macs[0] == macs[1]:
        raise Failure("nothing is removed")
    return Result(1 - macs[0] / macs[1], seconds, note="feed-forward only" * feed_forward_only)


def check_peer(case: Case) -> Result | str:
    """The result, or why the first try failed."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"over {PEER_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    failures = []
    for feed_forward_only in (False, True):
        signal.alarm(PEER_SECONDS)
        try:
            with warnings.catch_warnings(action="ignore"):
                return run_peer(case, feed_forward_only)
        except Exception as error:
            failures.append(type(error).__name__)
        finally:
            signal.alarm(0)
    return failures[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of any sweep model's name")
    parser.add_argument("--no-peer", action="store_true", help="leave Torch-Pruning out")
    args = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in args.names)]
    if args.names and not names:
        parser.error(f"no model's name matches. The models: {', '.join(CASES)}")
    names = names or NAMES
    has_peer = not args.no_peer and importlib.util.find_spec("torch_pruning") is not None

    warm = prepare("classification/squeezenet1_1")
    if has_peer:
        check_peer(warm)
    check(warm)
    print(f"{'':40} removed   wrap  prune | Torch-Pruning")
    passed, peer_passed, pairs = 0, 0, []
    for name in names:
        case = prepare(name)
        peer = check_peer(case) if has_peer else "not run"
        try:
            own = check(case)
            line = f"{own.removed:7.1%} {1e3 * own.wrap_seconds:6.0f} {1e3 * own.seconds:6.0f}"
            passed += 1
            pairs += [] if isinstance(peer, str) else [(own, peer)]
        except Exception as error:
            line = f"FAIL {type(error).__name__}: {' '.join(str(error).split())[:400]}"
        if not isinstance(peer, str):
            peer_passed += 1
            peer = f"{peer.removed:6.1%} {1e3 * peer.seconds:6.0f} {peer.note}"
        print(f"{name:40} {line} | {peer}", flush=True)
    print(f"netfold passed {passed} of {len(names)}.")
    if pairs:
        ratios = [own.seconds / peer.seconds for own, peer in pairs]
        total = sum(own.seconds for own, _ in pairs) / sum(peer.seconds for _, peer in pairs)
        print(
            f"Torch-Pruning passed {peer_passed}. Where both did, compress and shrink took "
            f"{total:.2f} of its time in all, and {statistics.median(ratios):.2f} in the median."
        )
    return 0 if passed == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
