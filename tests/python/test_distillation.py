"""The distillation term, against a deep copy of the model as the teacher."""

import copy

import pytest
import torch
from support import Net, algorithm, assert_same, compressed, small_cnn
from torch import nn
from torch.nn.functional import kl_div, mse_loss

import netfold

SPARSITY = algorithm("magnitude_sparsity", sparsity_init=0.5)
MSE = algorithm("knowledge_distillation", type="mse")


def softened(student, teacher):
    logs = [(each / 4).log_softmax(1) for each in (student, teacher)]
    return 0.5 * 16 * kl_div(*logs, reduction="batchmean", log_target=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "form", [lambda model: model, torch.jit._script.script], ids=["python", "script"]
)
@pytest.mark.parametrize(
    ("keys", "distance"),
    [({"type": "mse"}, mse_loss), ({"type": "softmax", "temperature": 4, "scale": 0.5}, softened)],
)
def test_the_teacher_stays_the_uncompressed_model(form, keys, distance):
    model, x = small_cnn(), torch.randn(4, 3, 6, 6)
    teacher = copy.deepcopy(model).eval().requires_grad_(False)
    distillation = algorithm("knowledge_distillation", **keys)
    net, controller = compressed(form(model), x, SPARSITY, distillation)
    parameters = list(net.parameters())
    for _ in range(3):
        x = torch.randn_like(x)
        expected, actual = distance(net(x), teacher(x)), controller.loss()
        torch.testing.assert_close(actual, expected)
        gradients = torch.autograd.grad(actual, parameters, retain_graph=True)
        torch.testing.assert_close(gradients, torch.autograd.grad(expected, parameters))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.data -= 0.1 * gradient
    assert net.training
    with torch.no_grad():
        net(x)
    assert controller.loss().item() == 0


def test_the_teacher_leaves_the_students_forward_alone():
    def run(*algorithms):
        torch.manual_seed(0)
        model = Net(lambda self, x: self.cnn(x.mul_(2)) + torch.rand(5), cnn=small_cnn())
        net, _ = compressed(model, torch.randn(4, 3, 6, 6), *algorithms)
        return net(torch.randn(4, 3, 6, 6)), model.state_dict()

    assert_same(run(SPARSITY, MSE), run(SPARSITY))


def test_flags_reach_the_teacher_and_outputs_pair_up():
    def body(self, x, *, gain=1.0):
        logits = self.a(x) * gain
        extra = {"logits": logits, "aux": self.b(x), "loss": logits.sum(), "best": logits.argmax(1)}
        return extra if self.training else logits

    model, x = Net(body, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), torch.randn(3, 4)
    net, controller = compressed(model, x, SPARSITY, MSE)
    expected = mse_loss(net(x, gain=3.0)["logits"], model.a(x) * 3)
    torch.testing.assert_close(controller.loss(), expected)


def test_nothing_to_compare_is_an_error():
    x = torch.randn(3, 4)
    net, controller = compressed(Net(lambda self, x: self.a(x).sum(), a=nn.Linear(4, 4)), x, MSE)
    net(x)
    with pytest.raises(netfold.Error, match="nothing to compare"):
        controller.loss()


def test_classes_that_are_ruled_out_add_nothing():
    def body(self, x):
        return self.a(x) + torch.tensor([0, 0, 0, -torch.inf])

    model, x = Net(body, a=nn.Linear(4, 4)), torch.randn(3, 4)
    distillation = algorithm("knowledge_distillation", type="softmax", temperature=4, scale=0.5)
    net, controller = compressed(model, x, SPARSITY, distillation)
    expected = softened(net(x)[:, :3], model(x)[:, :3].detach())
    torch.testing.assert_close(controller.loss(), expected)
    controller.loss().backward()
    assert model.a.weight.grad.isfinite().all()
