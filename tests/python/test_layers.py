"""Includes point only down the layers, and installed headers need only installed ones."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ["graph", "runtime", "compression", "deploy", "cli", "python"]
LIBTORCH = ("ATen/", "c10/", "torch/")
PRIVATE = ("absl/", "boost/", "hwy/", "indicators/", "nlohmann/", "re2/")


def includes(layer):
    """Each source of a layer, with each header that it includes."""
    files = [file for suffix in ("h", "cc", "cu") for file in ROOT.glob(f"{layer}/**/*.{suffix}")]
    assert files
    for file in files:
        for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', file.read_text(), re.MULTILINE):
            yield file.relative_to(ROOT).as_posix(), name


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_includes_point_down(layer):
    refused = [f"netfold/{later}/" for later in LAYERS[LAYERS.index(layer) + 1 :]]
    refused += ["../", *(LIBTORCH if layer == "graph" else [])]
    refused += [] if layer == "cli" else ["netfold/netfold.h"]
    assert [pair for pair in includes(layer) if pair[1].startswith(tuple(refused))] == []


@pytest.mark.parametrize("layer", LAYERS[:4])
def test_installed_headers_include_nothing_private(layer):
    public = [pair for pair in includes(layer) if re.fullmatch(r"(?!.*/detail/).*\.h", pair[0])]
    assert [pair for pair in public if "/detail/" in pair[1] or pair[1].startswith(PRIVATE)] == []
