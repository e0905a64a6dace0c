"""What lies beyond the sizes in docs/limits.md is refused, with little memory to do it in."""

import contextlib
import json
import os
import re
import resource
import struct
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import Net, TwoLayers, quantized
from torch import nn

import netfold

X = torch.randn(3, 4)


@contextlib.contextmanager
def memory_cap(megabytes):
    """Lets the process take only that much more, whether or not it touches it."""
    used = int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + (megabytes << 20), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@contextlib.contextmanager
def refused(message, megabytes=32):
    with pytest.raises(netfold.Error, match=message), memory_cap(megabytes):
        yield


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def rewrite(path, entry, change):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {key: tensor.clone() for key, tensor in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(tensors, path, metadata | {entry: change(metadata[entry])})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


LOADERS = pytest.mark.parametrize(
    "load", [lambda path: netfold.load(TwoLayers(), path), netfold.load_program], ids=["net", "run"]
)


def test_the_cap_holds():
    with pytest.raises(RuntimeError, match="allocate"), memory_cap(32):
        torch.empty(1 << 30)


@LOADERS
def test_a_header_that_claims_more_than_the_file_holds_allocates_nothing(path, load):
    path.write_bytes(struct.pack("<Q", 99_000_000) + b"{}")
    with refused("truncated"):
        load(path)
    path.write_bytes(struct.pack("<Q", 2**62) + b"{}")
    with refused("its header would have"):
        load(path)

    # The first tensor is all there, and larger than the cap.
    size = 1 << 27
    tensors = {
        name: {"dtype": "U8", "shape": [size], "data_offsets": [start, start + size]}
        for name, start in (("whole", 0), ("missing", size))
    }
    header = json.dumps(tensors).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, 8 + len(header) + size)
    with refused('truncated: tensor "missing"'):
        load(path)


@LOADERS
def test_a_file_larger_than_the_machines_memory(path, load):
    sizes = re.findall(r"(?:Mem|Swap)Total:\s+(\d+)", Path("/proc/meminfo").read_text())
    path.touch()
    os.truncate(path, 2 * sum(map(int, sizes)) << 10)
    with refused("do not fit in this machine's memory"):
        load(path)


@pytest.mark.parametrize(
    ("text", "message", "megabytes"),
    [
        (lambda _: "[" * 1_000_000, "levels deep", 32),
        (lambda _: "[" + "{}," * 6_000_000 + "{}]", "more than 4000000 values", 400),
    ],
    ids=["deep", "long"],
)
def test_the_metadata_of_checkpoints_and_programs(path, text, message, megabytes):
    net = quantized(TwoLayers(), X)
    netfold.save(net, path)
    rewrite(path, "netfold.graph", text)
    with refused(message, megabytes):
        netfold.load(TwoLayers(), path)
    netfold.freeze(net, X).save(path)
    rewrite(path, "netfold.program", text)
    with refused(message, megabytes):
        netfold.load_program(path)


def test_addresses_that_a_small_checkpoint_repeats(path):
    def lengthen(text):
        graph = json.loads(text)
        graph["scopes"][0]["class"] = "N" * 1_000_000
        graph["scopes"] += [{"parent": 0, "class": "Leaf", "field": ""}] * 10_000
        return json.dumps(graph)

    netfold.save(netfold.wrap(TwoLayers(), X), path)
    rewrite(path, "netfold.graph", lengthen)
    with refused("256 MiB of addresses", 400):
        netfold.load(TwoLayers(), path)


def test_counts_and_shapes_that_overflow(path):
    def change(text, key, value):
        return re.sub(rf'"{key}":(\d+|\[[\d,]*\])', f'"{key}":{value}', text)

    netfold.save(netfold.wrap(TwoLayers(), X), path)
    rewrite(path, "netfold.graph", lambda text: change(text, "macs", 2**62))
    cost = netfold.load(TwoLayers(), path)[0].cost()
    assert cost.macs == cost.flops == cost.effective_macs == cost.bit_operations == 2**63 - 1
    rewrite(path, "netfold.graph", lambda text: change(text, "shape", [2**40, 2**40]))
    with refused("too large for any tensor"):
        netfold.load(TwoLayers(), path)


def test_loading_a_program_runs_none_of_its_steps(path):
    def add_huge_constant(text):
        program = json.loads(text)
        value = len(program["values"])
        program["values"].append({"dtype": "float32", "shape": [1 << 30]})
        step = {"op": "aten::full", "args": [[1 << 30], 1.0], "results": [value], "address": "huge"}
        program["steps"].append(step)
        program["outputs"].append({"name": "huge", "value": value})
        return json.dumps(program)

    netfold.freeze(netfold.wrap(TwoLayers(), X), X).save(path)
    rewrite(path, "netfold.program", add_huge_constant)
    with memory_cap(32):
        program = netfold.load_program(path)
    with refused("huge failed: .*allocate"):
        program(X)


def test_configurations(path):
    net = netfold.wrap(TwoLayers(), X)
    path.touch()
    os.truncate(path, 1 << 32)
    with refused("longer than 4 MiB"):
        netfold.compress(net, path)
    holds_itself = {}
    holds_itself["compression"] = holds_itself
    for config in ({"a": nested(0, 64)}, {"a": nested(0, 100_000)}, holds_itself):
        with refused("nests"):
            netfold.compress(net, config)
    for shape in ([1 << 16, 1 << 16], [1 << 62] * 3):
        with refused("more than 2147483648 values"):
            netfold.make_example({"input_info": {"sample_size": shape}})


def test_selectors_and_patterns():
    net = netfold.wrap(TwoLayers(), X)
    with refused("too large", 100):
        net.insertion_points("{re}" + r"\pL{1000}" * 100)
    with refused("longer than 4096"):
        net.find("relu " * 1000)
    with refused("more than 32 deep"):
        net.find("(" * 2000 + "relu" + ")" * 2000)


def test_nested_arguments():
    model = Net(lambda m, x, more: x.relu())
    assert netfold.wrap(model, (X, nested(X, 90)))(X, nested(X, 90)).equal(X.relu())
    with refused("nests more than 100 deep"):
        netfold.wrap(model, (X, nested(X, 5000)))


def test_a_module_that_contains_itself():
    model = TwoLayers()
    model.again = model
    with refused("contain itself"):
        netfold.wrap(model, X)


def test_modules_that_nest_too_deeply():
    model = nn.Identity()
    for _ in range(1001):
        model = nn.Sequential(model)
    with refused("more than 1000 deep", 100):
        netfold.wrap(model, X)


def test_a_model_with_too_many_modules():
    model = nn.Identity()
    for _ in range(3):
        model = nn.Sequential(*[model] * 101)
    with refused("more than 1000000 modules"):
        netfold.wrap(model, X)


def test_a_forward_that_never_ends():
    def body(m, x):
        while True:
            x = x.neg()

    with refused("at most 2000000 operator calls", 2500):
        netfold.wrap(Net(body), torch.ones(()))
