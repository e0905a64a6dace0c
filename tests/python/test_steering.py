import copy
import gc
import weakref

import pytest
import torch
from torch import nn

import netfold
from netfold import InsertionCommand, InsertionPoint


def bend(x):
    return x.sin() * 2 + 0.25


def conv_norm():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    for tensor in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        tensor.data.uniform_(0.5, 1.5)
    return model.double().eval()


X = torch.randn(2, 3, 5, 5, dtype=torch.float64)


def install(net, point, fn=bend, name="stubborn"):
    net.register_insertion_command(InsertionCommand(point, fn, name=name))
    net.commit()


class Logger:
    def __init__(self, tag, log):
        self.note = lambda event: log.append(f"{tag} {event}")

    def on_attach(self, module):
        self.note(f"attach {module}")

    def on_detach(self, module):
        self.note("detach")

    def pre_forward(self, x):
        self.note("pre")

    def post_forward(self, y):
        self.note("post")

    def backward(self, gradient):
        self.note("backward")


def test_hook_objects_nest_and_keep_their_place():
    net, log = netfold.wrap(conv_norm(), X), []
    first = Logger("A", log)
    net.hooks.append("2", "outer", first)
    net.hooks.append("2", "inner", Logger("B", log))
    assert net.hooks.get("2", "outer") is first
    net.hooks.replace("2", "outer", Logger("C", log))
    assert log == [*(f"{tag} attach Sequential/ReLU[2]" for tag in "ABC"), "A detach"]
    log.clear()
    net(X).sum().backward()
    net.hooks.remove("2", "inner")
    assert log == ["C pre", "B pre", "B post", "C post", "C backward", "B backward", "B detach"]


def test_the_backward_side_sees_the_gradient_of_the_input():
    class Keep:
        def backward(self, gradient):
            self.gradient = gradient

    model = conv_norm()
    net, keep = netfold.wrap(model, X), Keep()
    net.hooks.append("1", "keep", keep)
    net(X).square().sum().backward()
    h = model[0](X)
    assert torch.equal(keep.gradient, torch.autograd.grad(model[1:](h).square().sum(), h)[0])


def test_a_hook_object_with_parameters_is_owned_copied_and_collected():
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.tensor(2.0))

        def pre_forward(self, x):
            return x * self.gain

        def post_forward(self, y):
            return y + self.gain

    model = conv_norm()
    net, gain = netfold.wrap(model, X), Gain()
    net.hooks.append("0", "gain", gain)
    assert sum(parameter is gain.gain for parameter in net.parameters()) == 1
    twin = copy.deepcopy(net)
    gain.gain.data.fill_(3)
    assert torch.equal(twin(X), model[1:](model[0](X * 2) + 2))
    assert torch.equal(net(X), model[1:](model[0](X * 3) + 3))
    vars(gain)["network"] = net
    alive = weakref.ref(net)
    del net, gain
    gc.collect()
    assert alive() is None


def test_a_dropped_in_place_result_behind_a_pre_hook_is_an_error():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.act = nn.ReLU(inplace=True)

        def forward(self, x):
            h = x.neg()
            self.act(h)
            return h

    net = netfold.wrap(Model(), X)
    install(net, InsertionPoint.module_pre("act"))
    with pytest.raises(netfold.Error, match=r"ReLU\[act\]"):
        net(X)


def test_inspection_lists_torchs_own_hooks_in_running_order():
    model, ran = conv_norm(), []

    def own_pre(module, args):
        ran.append("own_pre")

    def own_post(module, args, output):
        ran.append("own_post")

    model[0].register_forward_hook(own_post)
    model[0].register_forward_pre_hook(own_pre)
    net = netfold.wrap(model, X)
    for point in reversed(net.insertion_points("0")):
        if point.kind != "module_backward" and point.port == 0:
            install(net, point, lambda x, name=point.kind: ran.append(name), point.kind)
    ran.clear()
    net(X)
    listed = net.hooks.by_module()["0"]
    assert [hook.name for hook in listed] == ran
    assert len(ran) == 7
    assert [(hook.owner, hook.priority) for hook in listed[:2]] == [("", 0), ("torch", None)]


def test_fusing_moves_hooks_and_keeps_parameters_attributes():
    model = conv_norm()
    model[0].weight.no_decay = True
    handle = model[1].register_forward_hook(lambda module, args, output: output * 3)
    net = netfold.wrap(model, X)
    install(net, InsertionPoint.module_pre("0"))
    net.hooks.append("1", "after", bend)
    before = net(X)
    fused = torch.nn.utils.fuse_conv_bn_eval(model[0], model[1])
    net.hooks.transfer(["0", "1"], fused)
    assert model[0] is fused
    assert isinstance(model[1], nn.Identity)
    assert fused.weight.no_decay
    torch.testing.assert_close(net(X), before)
    handle.remove()
    assert torch.equal(net(X), bend(fused(bend(X))).relu())


def test_replacing_moves_quantizers_and_masks_to_the_same_places():
    class Other(nn.Conv2d):
        pass

    model = conv_norm()
    net = netfold.wrap(model, X)
    config = [
        {"algorithm": "quantization"},
        {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5},
    ]
    netfold.compress(net, {"compression": config}, [X])
    before = net(X)
    other = Other(3, 4, 3, bias=False).double()
    other.load_state_dict(model[0].state_dict())
    net.hooks.transfer("0", other)
    assert torch.equal(net(X), before)
    assert "Sequential/Other[0]/conv2d_0" in {hook.point.address for hook in net.hooks}


@pytest.mark.parametrize(
    ("point", "sources", "options", "why"),
    [
        (InsertionPoint.module_post("0"), ["0", "1"], {}, 'module "0".*would vanish'),
        (InsertionPoint.module_pre("1"), ["0", "1"], {}, 'module "1".*would vanish'),
        (InsertionPoint.module_backward("1"), ["0", "1"], {}, 'module "1".*would vanish'),
        (InsertionPoint.weight("1.bias"), ["0", "1"], {}, 'module "1".*would vanish'),
        (InsertionPoint.module_pre("0"), ["0", "1"], {"side_by_side": True}, "side by side"),
        (InsertionPoint.weight("0.weight"), "0", {}, "no such place of the same shape"),
    ],
)
def test_a_refusal_names_the_hook_and_changes_nothing(point, sources, options, why):
    model = conv_norm()
    net, modules = netfold.wrap(model, X), list(model)
    install(net, point)
    before = net(X)
    with pytest.raises(netfold.Error, match=f'"stubborn".*{why}'):
        net.hooks.transfer(sources, nn.Conv2d(3, 4, 1).double(), **options)
    assert list(model) == modules
    assert torch.equal(net(X), before)


def test_a_replacement_that_fails_is_undone():
    model = conv_norm()
    net, modules = netfold.wrap(model, X), list(model)
    with pytest.raises(netfold.Error, match="failed on the example"):
        net.hooks.transfer("0", nn.Conv2d(7, 4, 1).double())
    assert list(model) == modules
    assert torch.equal(net(X), model(X))


def test_torchs_own_hook_refuses_too():
    model = conv_norm()
    model[0].register_forward_hook(lambda module, args, output: None)
    net = netfold.wrap(model, X)
    with pytest.raises(netfold.Error, match='"<lambda>".*would vanish'):
        net.hooks.transfer(["0", "1"], nn.Conv2d(3, 4, 3).double())
    with pytest.raises(netfold.Error, match='"<lambda>".*would vanish'):
        netfold.fold_batch_norm(net)


@pytest.mark.parametrize(
    "convert",
    [
        lambda m: m,
        torch.jit._script.script,
        lambda m: torch.jit._trace.trace(m, X),
        lambda m: torch.export.export(m, (X,)).module(),
    ],
    ids=["eager", "scripted", "traced", "exported"],
)
def test_folding_batch_norm_equals_torchs_own_fusion(convert):
    model = conv_norm()
    fused = torch.nn.utils.fuse_conv_bn_eval(model[0], model[1])
    net = netfold.wrap(convert(model), X)
    net.hooks.append("1", "after", bend)
    assert len(netfold.fold_batch_norm(net)) == 1
    torch.testing.assert_close(net(X), bend(fused(X)).relu(), rtol=1e-12, atol=1e-12)
    assert net.hooks.get("0", "after") is bend
    assert torch.equal(copy.deepcopy(net)(X), net(X))


def test_quantizers_calibrate_on_the_folded_weights():
    model = conv_norm()
    fused = nn.Sequential(torch.nn.utils.fuse_conv_bn_eval(model[0], model[1]), nn.ReLU())
    folded, reference = netfold.wrap(model, X), netfold.wrap(fused, X)
    netfold.fold_batch_norm(folded)
    for net in (folded, reference):
        netfold.compress(net, {"compression": {"algorithm": "quantization"}}, [X])
    torch.testing.assert_close(folded(X), reference(X))
