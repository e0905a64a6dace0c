"""Prunes pretrained models without fine-tuning, with netfold and with Torch-Pruning.

Torch-Pruning goes first, at the ratio that comes nearest to the share of MACs. netfold is then
asked to remove at least as many as it did. Both rank within each group and keep multiples of 8, and
both results get their batch-norm statistics from the same code and calibration images. In a
transformer, both remove heads and feed-forward channels and leave the residual stream whole.
"""

import argparse
import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tasks import TASKS, Inputs, Task, batches, score
from torch import nn

import netfold

SHARES = {"ResNet-18": [0.15], "DistilBERT": [0.3]}
PEER_IMPORTANCES = {
    "L1": ("GroupMagnitudeImportance", 1),
    "L2": ("GroupMagnitudeImportance", 2),
    "geometric_median": ("FPGMImportance", 2),
}


def example_of(task: Task) -> Inputs:
    return next(batches(task.calibration, 1))


def trimmed(batch: Inputs) -> Inputs:
    """Tokens and their mask without the padding that all sentences have. Images as they are."""
    return (
        batch if len(batch) == 1 else tuple(each[:, : int(batch[1].sum(1).max())] for each in batch)
    )


def by_length(task: Task) -> Task:
    if not task.transformer:
        return task
    order = task.evaluation[1].sum(1).argsort(stable=True)
    evaluation = tuple(each[order] for each in task.evaluation)
    return dataclasses.replace(task, evaluation=evaluation, labels=task.labels[order])


def macs(model: nn.Module, task: Task) -> int:
    return netfold.wrap(model, example_of(task), record_training=False).cost().macs


@torch.no_grad()
def adapt(model: nn.Module, task: Task) -> nn.Module:
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    for batch in batches(task.calibration, 32) if norms else ():
        model(*batch)
    return model.eval()


def with_netfold(task: Task, share: float, **params: Any) -> nn.Module:
    net = netfold.wrap(task.model, example_of(task))
    params |= {"prune_first_conv": True, "prune_downsample_convs": True}
    algorithm = {"algorithm": "filter_pruning", "params": {"pruning_flops_target": share, **params}}
    netfold.compress(net, {"compression": algorithm}, map(trimmed, batches(task.calibration, 8)))
    return netfold.shrink(net)


def with_peer(task: Task, importance: str, ratio: float) -> nn.Module:
    import torch_pruning

    model = copy.deepcopy(task.model)
    layers = {name: each for name, each in model.named_modules() if isinstance(each, nn.Linear)}
    attention: list[Any] = [each for each in model.modules() if hasattr(each, "q_lin")]
    prunable = ("q_lin", "k_lin", "v_lin", "lin1")
    name, power = PEER_IMPORTANCES[importance]
    pruner = torch_pruning.pruner.BasePruner(
        model,
        example_of(task),
        getattr(torch_pruning.importance, name)(p=power),
        pruning_ratio=ratio,
        ignored_layers=[each for name, each in layers.items() if not name.endswith(prunable)],
        round_to=8,
        num_heads={lin: a.n_heads for a in attention for lin in (a.q_lin, a.k_lin, a.v_lin)},
        prune_num_heads=True,
        prune_head_dims=False,
        head_pruning_ratio=ratio,
        in_channel_groups={},
        out_channel_groups={},
    )
    pruner.step()
    for each in attention:
        each.n_heads = pruner.num_heads[each.q_lin]
        each.dim = each.q_lin.out_features
    return model


def nearest(prune: Callable[[float], nn.Module], task: Task, share: float) -> nn.Module:
    """Bisects the ratio of channels."""
    whole, low, high = macs(task.model, task), 0.0, share + 0.1
    tried = []
    for _ in range(6):
        model = prune(ratio := (low + high) / 2)
        excess = 1 - macs(model, task) / whole - share
        tried.append((abs(excess), ratio, model))
        low, high = (low, ratio) if excess > 0 else (ratio, high)
    return min(tried)[2]


def compare(task: Task, shares: list[float], importances: list[str]) -> None:
    def logits(model: nn.Module) -> torch.Tensor:
        return task.logits(lambda *batch: model(*trimmed(batch)))

    whole, reference = macs(task.model, task), logits(task.model)

    def report(title: str, model: nn.Module) -> float:
        left = model.cost().macs if isinstance(model, netfold.Network) else macs(model, task)
        result = score(logits(adapt(model, task)), reference, task.labels)
        print(f"  {title:44} {1 - left / whole:7.1%} {result}", flush=True)
        return 1 - left / whole

    print(f"  {'unpruned':44} {0:7.1%} {score(reference, reference, task.labels)}")
    for share in shares:
        for importance in importances:
            peer = nearest(functools.partial(with_peer, task, importance), task, share)
            share = report(f"Torch-Pruning, {importance}", peer)
            report(
                f"netfold, {importance}", with_netfold(task, share, filter_importance=importance)
            )
        taylor = with_netfold(task, share, filter_importance="taylor", all_weights=True)
        report("netfold, taylor across layers", taylor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that tasks.py describes")
    parser.add_argument("--models", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--shares", nargs="+", type=float, help="of the MACs to remove")
    parser.add_argument("--importances", nargs="+", choices=PEER_IMPORTANCES, default=["L2"])

    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch_pruning")
    for name in args.models:
        print(f"{name:46} removed    top-1 agreement     SNR")
        compare(by_length(TASKS[name](args.data)), args.shares or SHARES[name], args.importances)


if __name__ == "__main__":
    main()
