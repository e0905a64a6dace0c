"""The 2:4 pattern, learned and constant masks, against plain PyTorch."""

import copy
import math

import pytest
import torch
from support import Net, algorithm, assert_same, compressed, masks_of, small_cnn
from torch import nn
from torch.utils.checkpoint import checkpoint

import netfold


def two_of_four(weight, axis):
    groups = weight.detach().movedim(axis, -1).unflatten(-1, (-1, 4)).abs()
    kept = torch.zeros_like(groups, dtype=torch.bool).scatter(-1, groups.topk(2).indices, True)
    return kept.flatten(-2).movedim(-1, axis)


def values(controller):
    return controller.statistics().algorithms[0].values


def scores(net):
    return [parameter for key, parameter in net.named_parameters() if key.endswith(".score")]


def test_two_of_four_lies_along_each_spellings_inputs():
    def body(self, ids):
        h = self.up(self.conv(self.table(ids).transpose(1, 2))).transpose(1, 2)
        h = (self.linear(h) @ self.right) @ self.turned.t()
        return self.odd(self.narrow(self.attention(h, h * 2, h * 3)[0]))

    model = Net(
        body,
        table=nn.Embedding(12, 8),
        conv=nn.Conv1d(8, 4, 1),
        up=nn.ConvTranspose1d(4, 8, 1),
        linear=nn.Linear(8, 8),
        right=nn.Parameter(torch.randn(8, 8)),
        turned=nn.Parameter(torch.randn(8, 8)),
        attention=nn.MultiheadAttention(8, 2),
        narrow=nn.Linear(8, 6),
        odd=nn.Linear(6, 4),
    ).eval()
    sparsity = algorithm("magnitude_sparsity", {"pattern": "2:4"})
    net, controller = compressed(model, torch.randint(12, (2, 3)), sparsity)
    masks = masks_of(net)
    assert len(masks) == 8
    for key, mask in masks.items():
        axis = 0 if key in {"up.weight", "right"} else 1
        assert_same(mask, two_of_four(model.get_parameter(key), axis))
    dense = controller.statistics().algorithms[0].tables["dense"]
    assert {row.name for row in dense} == {"table.weight", "odd.weight"}
    assert (controller.stage(), values(controller)["sparsity"]) == ("full", 0.5)


@pytest.mark.parametrize("mode", ["global", "local"])
def test_a_schedule_approaches_the_pattern_from_inside(mode):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4))
    params = {"pattern": "2:4", "sparsity_target_epoch": 2, "power": 1}
    params["sparsity_level_setting_mode"] = mode
    sparsity = algorithm("magnitude_sparsity", params, sparsity_init=0)
    net, controller = compressed(model, torch.randn(1, 8), sparsity)
    for level in (0, 0.25, 0.5):
        controller.scheduler.epoch_step()
        assert values(controller)["sparsity"] == level
        for key, mask in masks_of(net).items():
            assert mask[two_of_four(model.get_parameter(key), 1)].all()


def learned(params=None, **keys):
    model, x = nn.Sequential(nn.Linear(20, 10), nn.Linear(10, 10)), torch.randn(4, 20)
    net, controller = compressed(model, x, algorithm("rb_sparsity", params or {}, **keys))
    return net, controller, x


def straight_through(logits):
    return (logits > 0) + (logits.sigmoid() - logits.sigmoid().detach())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("mode", ["global", "local"])
def test_learned_masks_and_their_loss_follow_the_formulas(training, mode):
    net, controller, x = learned({"sparsity_level_setting_mode": mode}, sparsity_init=0.3)
    assert all(torch.allclose(score, torch.tensor(math.log(99))) for score in scores(net))
    for score in scores(net):
        score.data.normal_()
    net.wrapped.train(training)
    torch.manual_seed(1)
    actual = net(x).square().sum() + controller.loss()

    torch.manual_seed(1)
    h = x
    for layer, score in zip(net.wrapped, scores(net), strict=True):
        noise = torch.rand_like(score).logit() if training else 0
        h = nn.functional.linear(h, layer.weight * straight_through(score + noise), layer.bias)
    kept = [straight_through(score).flatten() for score in scores(net)]
    groups = [torch.cat(kept)] if mode == "global" else kept
    penalty = sum(((each.mean() - 0.7) / 0.05) ** 2 for each in groups) / len(groups)
    expected = h.square().sum() + penalty
    torch.testing.assert_close(actual, expected)
    parameters = list(net.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(y, parameters) for y in (actual, expected)))


def test_noise_is_never_kept_from_one_forward_to_the_next():
    net, _, x = learned()
    for score in scores(net):
        score.data.normal_()
    with torch.no_grad():
        quiet = net.eval()(x)
        noisy = [net.train()(x) for _ in range(2)]
        assert not torch.equal(*noisy)
        assert_same(net.eval()(x), quiet)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_recomputes_with_the_same_noise(reentrant):
    def gradient(run):
        torch.manual_seed(0)
        x = torch.randn(3, 8, requires_grad=True)
        net, _ = compressed(Net(run, layer=nn.Linear(8, 8)), x, algorithm("rb_sparsity"))
        scores(net)[0].data.zero_()
        net(x).square().sum().backward()
        return scores(net)[0].grad

    recomputed = gradient(lambda self, x: checkpoint(self.layer, x, use_reentrant=reentrant))
    assert_same(recomputed, gradient(lambda self, x: self.layer(x)))


def test_training_reaches_the_target_and_freezing_keeps_the_masks():
    params = {"sparsity_target": 0.6, "sparsity_target_epoch": 2, "sparsity_freeze_epoch": 4}
    net, controller, x = learned(params)
    optimizer = torch.optim.AdamW(net.parameters(), 0.1, betas=(0.5, 0.9), weight_decay=0.01)

    def epoch():
        controller.scheduler.epoch_step()
        for _ in range(60):
            optimizer.zero_grad(set_to_none=False)
            (net.train()(x).square().mean() + controller.loss()).backward()
            optimizer.step()

    for level in (0, 1 - 0.4**0.5, 0.6, 0.6):
        epoch()
        assert values(controller)["level"] == pytest.approx(level)
    assert values(controller)["sparsity"] == pytest.approx(0.6, abs=0.05)
    before = copy.deepcopy(scores(net))
    epoch()
    assert_same(scores(net), before)
    assert (controller.stage(), controller.loss().item()) == ("full", 0)
    assert_same(net.train()(x), net.eval()(x))


def test_the_adaptive_schedule_waits_for_the_masks():
    params = {"schedule": "adaptive", "patience": 2, "sparsity_target": 0.18}
    net, controller, _ = learned(params, sparsity_init=0.1)
    levels = []
    for removed in (0, 0, 24, 24, 24, 39, 39, 60, 60):  # Of 300.
        scores(net)[0].data.fill_(1).view(-1)[:removed] = -1
        controller.scheduler.epoch_step()
        levels.append(values(controller)["level"])
    assert levels == pytest.approx([0.1, 0.1, 0.1, 0.15, 0.15, 0.15, 0.18, 0.18, 0.18])


def test_const_sparsity_keeps_the_zeros_through_training():
    model, x = small_cnn(), torch.randn(4, 3, 6, 6)
    model[0].weight.data[model[0].weight.abs() < 0.1] = 0
    zeros = model[0].weight == 0
    net, controller = compressed(model, x, algorithm("const_sparsity"))
    net(x).square().sum().backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    model[0].weight.data += 1
    controller.scheduler.epoch_step()
    assert_same(netfold.strip(net)["0.weight"] == 0, zeros)
    assert values(controller)["sparsity"] == zeros.sum().item() / (216 + 288 + 80)


@pytest.mark.parametrize("name", ["magnitude_sparsity", "rb_sparsity"])
def test_const_sparsity_takes_over_the_masks_of_a_checkpoint(name, tmp_path):
    x = torch.randn(4, 3, 6, 6)
    first, _ = compressed(small_cnn().eval(), x, algorithm(name, sparsity_init=0.4))
    for score in scores(first):
        score.data.normal_()
    netfold.save(first, tmp_path / "first")
    net, earlier = netfold.load(small_cnn().eval(), tmp_path / "first")
    netfold.compress(net, {"compression": algorithm("const_sparsity")})
    for _ in range(50):
        earlier.scheduler.epoch_step()
    assert_same(masks_of(net), masks_of(first))
    assert_same(net(x), first(x))
    netfold.save(net, tmp_path / "second")
    statistics = netfold.load(small_cnn(), tmp_path / "second")[1].statistics()
    assert [each.algorithm for each in statistics.algorithms] == ["const_sparsity"]


def test_the_order_in_the_configuration_does_not_matter():
    model, x = small_cnn().eval(), torch.randn(8, 3, 6, 6)
    algorithms = [
        algorithm("knowledge_distillation", type="mse"),
        algorithm("quantization"),
        algorithm("magnitude_sparsity", sparsity_init=0.5),
    ]
    results = []
    for order in (algorithms, algorithms[::-1]):
        net, controller = compressed(model, x, *order)
        results.append((net(x), controller.loss()))
    assert_same(*results)
    torch.testing.assert_close(results[0][1], nn.functional.mse_loss(results[0][0], model(x)))


def test_binarization_is_not_supported():
    with pytest.raises(netfold.Error, match=r"binarization.*not supported"):
        compressed(nn.Linear(2, 2), torch.ones(2), algorithm("binarization", mode="xnor"))
