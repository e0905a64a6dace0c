"""Seeded random networks, in which sizes are written out as model code writes them."""

import random

import pytest
import torch
import torch.nn.functional as F
from pruning_support import conv, images, pruned, shrink_exactly
from support import Net
from torch import nn

WIDTHS = [4, 6, 8, 12, 16, 24, 40]


class Maker:
    """Each kind of block gives a module for an input of some width, and the width of its result."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def divisor(self, *numbers):
        return self.pick([d for d in range(1, 9) if all(n % d == 0 for n in numbers)])

    def chain(self, width, depth):
        leaves = [self.layer, self.layer, self.depthwise, self.transposed, self.excite]
        leaves += [self.shuffle, self.attention, self.norm, self.gate, self.pixels]
        branches = [self.residual, self.concatenation, self.halves, self.split, self.loop]
        blocks = []
        for _ in range(self.random.randint(1, 3) + (2 if depth == 2 else 0)):
            if depth and self.random.random() < 0.5:
                block, width = self.pick(branches)(width, depth - 1)
            else:
                block, width = self.pick(leaves)(width)
            blocks.append(block)
        return nn.Sequential(*blocks), width

    def closed(self, width, depth):
        body, inner = self.chain(width, depth)
        return nn.Sequential(body, conv(inner, width))

    def layer(self, width):
        out = self.pick(WIDTHS)
        groups = self.pick([1, self.divisor(width, out)])
        activation = self.pick([nn.ReLU(True), nn.Sigmoid(), nn.GELU(), nn.PReLU(out)])
        layer = conv(width, out, self.pick([1, 3]), groups=groups)
        return nn.Sequential(layer, nn.BatchNorm2d(out), activation), out

    def depthwise(self, width):
        out = width * self.pick([1, 1, 2])
        return conv(width, out, 3, groups=width), out

    def transposed(self, width):
        out = self.pick(WIDTHS)
        layer = nn.ConvTranspose2d(width, out, 2, 2, groups=self.divisor(width, out))
        return nn.Sequential(layer, nn.MaxPool2d(2)), out

    def excite(self, width):
        gate = nn.Sequential(nn.Linear(width, 4), nn.ReLU(), nn.Linear(4, width), nn.Sigmoid())
        return Net(lambda m, x: x * m.gate(x.mean((2, 3))).view(-1, width, 1, 1), gate=gate), width

    def shuffle(self, width):
        groups = self.divisor(width)

        def body(m, x):
            parts = x.view(len(x), groups, width // groups, *x.shape[2:])
            return parts.transpose(1, 2).reshape(x.shape)

        return self.pick([Net(body), nn.ChannelShuffle(groups)]), width

    def attention(self, width):
        heads, size = self.pick([2, 3, 4]), self.pick([2, 4])

        def body(m, x):
            q, k, v = m.qkv(x).reshape(len(x), 3, heads, size, -1).transpose(-1, -2).unbind(1)
            mixed = F.scaled_dot_product_attention(q, k, v).transpose(-1, -2)
            return m.out(mixed.reshape(len(x), heads * size, *x.shape[2:]))

        return Net(body, qkv=conv(width, 3 * heads * size), out=conv(heads * size, width)), width

    def norm(self, width):
        across = Net(lambda m, x: x - x.mean(1, keepdim=True))
        return self.pick([nn.GroupNorm(self.divisor(width), width), across, nn.Dropout()]), width

    def gate(self, width):
        out = self.pick(WIDTHS)
        return nn.Sequential(conv(width, 2 * out), nn.GLU(1)), out

    def pixels(self, width):
        return nn.Sequential(conv(width, 16), nn.PixelShuffle(2), nn.AvgPool2d(2)), 4

    def residual(self, width, depth):
        return Net(lambda m, x: m.branch(x).add_(x), branch=self.closed(width, depth)), width

    def concatenation(self, width, depth):
        branch, out = self.chain(width, depth)
        return Net(lambda m, x: torch.cat([x, m.branch(x)], 1), branch=branch), width + out

    def halves(self, width, depth):
        half = self.pick(WIDTHS)
        branch, out = self.chain(half, depth)

        def body(m, x):
            left, right = m.widen(x).chunk(2, 1)
            return torch.cat([left, right, m.branch(right)], 1)

        return Net(body, widen=conv(width, 2 * half), branch=branch), 2 * half + out

    def split(self, width, depth):
        if width < 4:
            return self.layer(width)
        cut = self.random.randint(2, width - 2)
        branch, out = self.chain(cut, depth)
        part = self.pick(
            [lambda x: x.split([cut, width - cut], 1), lambda x: (x[:, :cut], x[:, cut:])]
        )

        def body(m, x):
            left, right = part(x)
            return torch.cat([right, m.branch(left)], 1)

        return Net(body, branch=branch), width - cut + out

    def loop(self, width, depth):
        def body(m, x):
            for _ in range(3):
                x = m.step(x).tanh()
            return x

        return Net(body, step=self.closed(width, depth)), width

    def model(self):
        width = self.pick(WIDTHS)
        body, out = self.chain(width, 2)
        flatten = Net(lambda m, x: F.adaptive_avg_pool2d(x, 2).view(-1, 4 * out))
        head = nn.Sequential(nn.Linear(4 * out, 8), nn.Tanh(), nn.Linear(8, 3))
        return nn.Sequential(conv(3, width, 3), body, flatten, head)


@pytest.mark.parametrize("seed", range(60))
def test_shrunk_equals_masked(seed):
    torch.manual_seed(seed)
    maker = Maker(seed)
    net, statistics = pruned(
        maker.model(),
        images(batch=maker.pick([1, 2]), size=4),
        maker.pick([0.3, 0.5, 0.9]),
        filter_importance=maker.pick(["L1", "L2", "geometric_median"]),
        all_weights=maker.pick([False, True]),
    )
    shrunk = shrink_exactly(net, images(batch=3, size=6))
    removed = 1 - shrunk.cost().macs / net.cost().macs
    assert removed > 0
    assert removed == pytest.approx(statistics.values["macs_removed"])
    shrunk.train()(images(batch=2, size=4)).sum().backward()
    assert all(each.grad.isfinite().all() for each in shrunk.parameters())
