"""Hooks on random programs, against the same programs with the hook functions written in."""

import itertools
import random

import pytest
import torch
from support import Counter, assert_same, bend, install
from torch import nn

import netfold

REGISTERS = 3
FLAGS = 2


def write_through_view(a, b, layer, pre, post):
    a = a.clone()
    part = a[:, :2]
    if pre is post is None:
        part.mul_(0.5)
        return a
    return torch.cat([(post or same)((pre or same)(part) * 0.5), a[:, 2:]], 1)


def in_place(method, out_of_place):
    def run(a, b, layer, pre, post):
        a = a * 1.5
        if pre is post is None:
            method(a, b)
            return a
        return (post or same)(out_of_place((pre or same)(a), b))

    return run


def pure(function):
    return lambda a, b, layer, pre, post: (post or same)(function((pre or same)(a), b, layer))


def same(x):
    return x


# The operator that takes the hooks, and the step with those written in where they are given.
STEPS = [
    ("linear", pure(lambda a, b, layer: layer(a))),
    ("linear", pure(lambda a, b, layer: layer(a))),
    ("tanh", pure(lambda a, b, layer: a.tanh())),
    ("add", pure(lambda a, b, layer: a + b)),
    ("t", pure(lambda a, b, layer: a.t())),
    ("relu", in_place(lambda a, b: a.relu_(), lambda a, b: a.relu())),
    ("sub", in_place(lambda a, b: a.sub_(b), lambda a, b: a - b)),
    ("mul", write_through_view),
]


class Step(nn.Module):
    """Has a scope of its own, so that its node can be found without asking the matcher."""

    def __init__(self, rng, layers):
        super().__init__()
        self.op, self.run = rng.choice(STEPS)
        self.target, self.first, self.second = (rng.randrange(REGISTERS) for _ in range(3))
        self.layer = rng.choice(layers) if self.op == "linear" else None
        self.hooks = {
            kind: Counter(bend) for kind in ("operator_pre", "operator_post") if rng.random() < 0.4
        }

    def forward(self, values, flags, trips, by_hand):
        hooks = self.hooks if by_hand else {}
        values[self.target] = self.run(
            values[self.first],
            values[self.second],
            self.layer,
            hooks.get("operator_pre"),
            hooks.get("operator_post"),
        )


class Block(nn.Module):
    def __init__(self, rng, layers, depth=0):
        super().__init__()
        self.kind = rng.choice(["branch", "loop"]) if depth else "plain"
        self.flag = rng.randrange(FLAGS)
        self.parts = nn.ModuleList(
            Block(rng, layers, depth + 1) if depth < 2 and rng.random() < 0.3 else Step(rng, layers)
            for _ in range(rng.randint(2, 3) if depth else 6)
        )
        if self.kind == "loop":
            # A loop folds if it reads a weight and carries data from pass to pass.
            self.carry = nn.Linear(4, 4)

    def forward(self, values, flags, trips, by_hand):
        parts = list(self.parts)
        if self.kind == "branch":
            parts = parts[:1] if flags[self.flag] else parts[1:]
        for _ in range(trips if self.kind == "loop" else 1):
            if self.kind == "loop":
                values[:] = self.carry(torch.stack(values)).unbind()
            for part in parts:
                part(values, flags, trips, by_hand)


class Program(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.block = Block(random.Random(seed), [nn.Linear(4, 4) for _ in range(2)])

    def forward(self, x, flags, trips, by_hand=False):
        values = [x, x.cos(), x.exp()]
        self.block(values, flags, trips, by_hand)
        return torch.stack(values)


def hook_steps(net):
    """Installs each step's hooks on its nodes, and returns them."""
    hooks = []
    for name, step in net.wrapped.named_modules():
        if not isinstance(step, Step):
            continue
        module = f"{name}.layer" if step.op == "linear" else name
        for node in net.graph:
            if (node.module, node.op) == (module, step.op):
                for kind, hook in step.hooks.items():
                    hooks.append(install(net, netfold.InsertionPoint(kind, node.address), hook))
    return hooks


PATHS = list(itertools.product([False, True], repeat=FLAGS))


def check(net, hooks, x, flags, trips):
    model = net.wrapped
    y = net(x, flags, trips)
    fired = [hook.take() for hook in hooks]
    assert_same(y, model(x, flags, trips, True))
    assert fired == [hook.take() for hook in hooks]

    def gradients(run, *more):
        leaves = [x.clone().requires_grad_(), *model.parameters()]
        loss = run(leaves[0], flags, trips, *more).square().sum()
        return torch.autograd.grad(loss, leaves, allow_unused=True)

    torch.testing.assert_close(gradients(net), gradients(model, True), rtol=1e-12, atol=1e-12)
    for hook in hooks:
        hook.take()


@pytest.mark.parametrize("seed", range(40))
def test_recorded_paths_run_as_written_by_hand(seed):
    model, x = Program(seed).double(), torch.randn(4, 4).double()
    examples = [(x, flags, 3) for flags in PATHS]
    net = netfold.wrap(model, examples[0], more_examples=examples[1:])
    hooks = hook_steps(net)
    for flags, trips in itertools.product(PATHS, (2, 3, 5)):
        check(net, hooks, x, flags, trips)


@pytest.mark.parametrize("seed", range(40, 70))
def test_unrecorded_paths_run_as_written_by_hand_or_raise(seed):
    model, x = Program(seed).double(), torch.randn(4, 4).double()
    net = netfold.wrap(model, (x, PATHS[0], 3))
    hooks = hook_steps(net)
    for step in model.modules():
        if isinstance(step, Step):
            step.hooks = {kind: hook for kind, hook in step.hooks.items() if hook in hooks}
    check(net, hooks, x, PATHS[0], 3)
    for flags in PATHS[1:]:
        try:
            check(net, hooks, x, flags, 3)
        except netfold.UnrecordedPath as error:
            assert "net.record" in str(error)
            for hook in hooks:
                hook.take()
