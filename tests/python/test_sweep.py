"""The sweep's quick subset, and proof that its checks can fail."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import netfold

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import sweep  # noqa: E402
import sweep_models  # noqa: E402


@pytest.mark.parametrize("name", sweep_models.QUICK)
def test_model_passes_every_check(name):
    assert "quantizers" in sweep.check(name)


class FlipsLargeImages(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).flip(-1) if x.shape[-1] > 8 else super().forward(x)


def test_a_branch_needs_a_stated_reason(monkeypatch):
    def case(branches):
        return lambda: sweep_models.images(FlipsLargeImages(3, 4, 1), 8, 12, branches=branches)

    monkeypatch.setitem(sweep.CASES, "unexplained", case(""))
    monkeypatch.setitem(sweep.CASES, "explained", case("it flips large images"))
    with pytest.raises(sweep.Failure, match="unseen operators at the second size.*flip"):
        sweep.check("unexplained")
    assert "it flips large images" in sweep.check("explained")


def test_a_layer_left_in_float_fails():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    example = {"input": torch.randn(2, 4)}
    net = netfold.wrap(model, example, ignored_scopes="1")
    netfold.compress(net, sweep.INT8, [example])
    with pytest.raises(sweep.Failure, match=r"weights in float \(1\)"):
        sweep.check_placement(sweep_models.Case(model, example, example, example), net)
