"""Checks what pip installed, then wraps, counts, quantizes and runs a model with it."""

import sys
from importlib.metadata import files
from pathlib import Path

import torch
from torch import nn

import netfold

assert Path(netfold.__file__).is_relative_to(sys.prefix), netfold.__file__
installed = [file for file in files("netfold") or [] if file.parts[0] == "netfold"]
libraries = [file.name.partition(".")[0] for file in installed if file.parent.name == "lib"]
assert "libnetfold_runtime" in libraries and len(set(libraries)) == len(libraries)
assert {file.parent.name for file in installed} <= {"netfold", "lib", "__pycache__"}

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
x = torch.randn(8, 16)
# Ranges that clip nothing leave only rounding errors.
config = {"algorithm": "quantization", "initializer": {"range": {"type": "min_max"}}}

for each in (model, torch.jit._script.script(model)):
    net = netfold.wrap(each, x)
    macs = net.cost().macs
    netfold.compress(net, {"compression": config}, [x])
    error = (net(x) - model(x)).abs().max().item()
    print(f"torch {torch.__version__}: {macs} MACs, INT8 error {error:.4f}")
    assert macs == 5120 and 0 < error < 0.03
