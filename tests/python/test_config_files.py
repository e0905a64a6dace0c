"""A configuration gives one result, however an editor has saved it."""

import json
import os

import pytest
import torch
from support import Net, assert_same
from torch import nn

import netfold

NAMES = ["größe", "層", "🙂", "a//b"]
CONFIG = {
    "ignored_scopes": ["größe", "a//b"],
    "compression": {
        "algorithm": "quantization",
        "scope_overrides": {"weights": {"層": {"bits": 2}, "{re}^.$": {"per_channel": False}}},
    },
}
CLEAN = json.dumps(CONFIG, indent=2, ensure_ascii=False) + "\n"
COMMENTED = '/* "é" {\n */' + CLEAN.replace("\n", ' // naïve "quote /* }\n') + "// no newline"
FILES = {
    "clean": CLEAN.encode(),
    "byte_order_mark": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "escaped_names": json.dumps(CONFIG).encode(),
    "comments": COMMENTED.encode(),
    "comments_and_cr": COMMENTED.replace("\n", "\r").encode(),
    "comment_in_latin_1": "// größe\n".encode("latin-1") + CLEAN.encode(),
    "everything": COMMENTED.replace("\n", "\r\n").encode("utf-8-sig"),
}


def make():
    torch.manual_seed(0)
    layers = {name: nn.Linear(4, 4) for name in NAMES}
    return Net(lambda m, x: nn.Sequential(*m.children())(x), **layers), torch.randn(8, 4)


def compressed(config):
    model, x = make()
    net = netfold.wrap(model, x)
    netfold.compress(net, config, [x])
    return net, x


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_dicts_result(tmp_path, name):
    path = tmp_path / "réglages 設定.json"
    path.write_bytes(FILES[name])
    (net, x), (expected, _) = compressed(path), compressed(CONFIG)
    assert {net.graph[hook.point.address].module for hook in net.hooks} == {"層", "🙂"}
    assert_same(net.state_dict(), expected.state_dict())
    assert_same(net(x), expected(x))
    netfold.save(net, tmp_path / "saved")
    assert_same(netfold.load(make()[0], tmp_path / "saved")[0](x), expected(x))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "latin-1"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    path = tmp_path / os.fsdecode("réglages.json".encode("latin-1"))
    path.write_bytes(CLEAN.encode(encoding, "replace"))
    with pytest.raises(netfold.Error, match=r"glages.json: line \d+, column \d+: .*UTF-8"):
        compressed(path)
