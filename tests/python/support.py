"""Models and checks that the tests share."""

import contextlib

import torch
from torch import nn

import netfold

Point = netfold.InsertionPoint
INT8 = {"compression": {"algorithm": "quantization"}}
MODES = {
    "train": (True, contextlib.nullcontext),
    "eval": (False, contextlib.nullcontext),
    "no_grad": (False, torch.no_grad),
    "inference": (False, torch.inference_mode),
}


class Net(nn.Module):
    """Runs `body(self, ...)` over the members that it is given."""

    def __init__(self, body, **members):
        super().__init__()
        self.body = body
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return self.b(self.a(x).relu())


RELU = Point.operator_post("TwoLayers/relu_0")


def linears(body, names="ab"):
    return Net(body, **{name: nn.Linear(4, 4) for name in names})


def bend(x):
    """Not linear, so that running it twice, or on another tensor, shows."""
    return x.sin() * 2 + 0.25


class Counter:
    def __init__(self, fn=None):
        self.fn = fn
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return self.fn(x) if self.fn else None

    def take(self):
        calls, self.calls = self.calls, 0
        return calls


def install(net, point, fn, **options):
    net.register_insertion_command(netfold.InsertionCommand(point, fn, **options))
    net.commit()
    return fn


def bent(model=None):
    """TwoLayers with `bend` after its ReLU: the network, the same by hand, and an input."""
    model, x = model or TwoLayers(), torch.randn(3, 4)
    net = netfold.wrap(model, x)
    install(net, RELU, bend)
    return net, lambda x: model.b(bend(model.a(x).relu())), x


def quantized(model, example, **options):
    net = netfold.wrap(model, example, **options)
    netfold.compress(net, INT8, [example])
    return net


def watch_quantizers(net):
    """A counter behind each quantizer, by its point."""
    counters = {hook.point: Counter() for hook in net.hooks if hook.name == "quantizer"}
    assert counters
    for point, counter in counters.items():
        net.register_insertion_command(netfold.InsertionCommand(point, counter, priority=12))
    net.commit()
    return counters


@contextlib.contextmanager
def in_mode(module, mode):
    training, context = MODES[mode]
    module.train(training)
    with context():
        yield


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def outcome(run, model, x):
    """The output, then the gradients of the input and of each of the model's parameters."""
    model.zero_grad()
    leaf = x.clone().requires_grad_()
    y = run(leaf.clone())
    y.square().sum().backward()
    return [y.detach(), leaf.grad, *(p.grad for p in model.parameters())]


def assert_like(net, by_hand, x):
    assert_same(outcome(net, net.wrapped, x), outcome(by_hand, net.wrapped, x))


def small_cnn():
    """Takes N x 3 x 6 x 6. Its batch norm has statistics of its own."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3, bias=False)),
        *(nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(0.1), nn.Linear(16, 5)),
    )
    for norm in (model[1], model[4]):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 1.5)
    return model


def algorithm(name, params=None, **keys):
    return {"algorithm": name, **keys, **({} if params is None else {"params": params})}


def compressed(model, example, *algorithms):
    net = netfold.wrap(model, example)
    return net, netfold.compress(net, {"compression": [*algorithms]}, [example])


def masks_of(net):
    """What each mask keeps, by its weight's key. The network must be in eval mode."""
    weights = dict(net.wrapped.named_parameters())
    return {
        hook.point.address: hook.fn(torch.ones_like(weights[hook.point.address])) != 0
        for hook in net.hooks
        if hook.name == "mask"
    }
