"""The `netfold` tool, run as a user runs it."""

import csv
import io
import json
import os
import pty
import re
import shlex
import struct
import subprocess
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from deploy_support import onnx_runner, snr
from safetensors.torch import save_file
from support import quantized
from torch import nn

import netfold

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

INT8 = {"algorithm": "quantization"}
SPARSE = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.4}
COMPRESS = "compress model.pt --config int8.json"


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, ids, scale, gain: float = 2.0):
        x = self.embed(ids).view(ids.size(0), -1, 4) * scale.unsqueeze(-1)
        return self.head(x) * gain, x


class Branch(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return self.a(x) if x.sum() > 0 else self.b(x)


def run(arguments, code=0, **options):
    options = options or {"capture_output": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = ["netfold", *shlex.split(arguments)]
    result = subprocess.run(command, text=True, env=environment, **options)
    if "without Graphviz" in (result.stderr or ""):
        pytest.skip("built without Graphviz")
    if "without libonnx" in (result.stderr or ""):
        pytest.skip("built without libonnx")
    assert result.returncode == code, result.stderr
    return result


def write_config(name, *algorithms, **keys):
    config = {"compression": list(algorithms), **keys}
    Path(name).write_text(json.dumps(config))
    return config


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 2)
    model = nn.Sequential(*layers)
    torch.jit._script.script(model).save("model.pt")
    np.save("samples.npy", torch.randn(6, 3, 4, 4).numpy())
    write_config("int8.json", INT8)
    return model.eval()


def test_the_manuals_commands_run():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    for command in re.findall(r"^netfold (.*)", page, re.MULTILINE):
        run(command.partition(">")[0])
    assert {"int8.pt", "int8.html", "float.html", "report.html"} <= set(os.listdir())
    assert '"weight_bits":8' in Path("report.html").read_text()
    assert '"layers":[]' in Path("float.html").read_text()


def test_help_and_version():
    assert "only files that you trust" in run("compress --help").stdout
    assert re.fullmatch(r"netfold [\d.]+ \(LibTorch 2\..*\)\n", run("--version").stdout)
    assert "inspect" in run("", 2).stderr


def test_inspect_agrees_with_the_library(model):
    net = netfold.wrap(model, torch.randn(2, 3, 4, 4))
    assert run("inspect model.pt --input 2x3x4x4").stdout == str(net.cost())
    points = run("inspect -i 2x3x4x4 model.pt --points").stdout.splitlines()
    assert "weight 0.weight" in points
    assert "operator_pre Sequential/Linear[4]/linear_0:1" in points


def test_json_of_several_inputs():
    torch.jit._script.script(Tokens()).save("tokens.pt")
    found = json.loads(run("inspect tokens.pt --input 2x5:long --input scalar --json").stdout)
    assert found["inputs"][0] == {"name": "ids", "shape": [2, 5], "dtype": "int64"}
    assert found["total"]["macs"] == 2 * 5 * 4 * 3
    assert [row["parameters"] for row in found["modules"]] == [55, 40, 15]
    assert "embedding" in [node["op"] for node in found["graph"]["nodes"]]


def test_names_stay_text():
    names = ["=1+1", "+a", "-b", "@c", "<b>&amp;", "it's, so"]
    layers = OrderedDict((name, nn.Linear(2, 2)) for name in names)
    torch.jit._script.script(nn.Sequential(layers)).save("names.pt")
    rows = list(csv.DictReader(io.StringIO(run("inspect names.pt -i 1x2 --csv").stdout)))
    assert [row["module"] for row in rows] == ["", "'=1+1", "'+a", "'-b", "'@c", *names[4:]]
    assert [row["macs"] for row in rows] == ["24"] + 6 * ["4"]
    assert '"Sequential/Linear[<b>&amp;amp;]/' in run("inspect names.pt -i 1x2 --dot").stdout


def test_the_onnx_file_is_the_compressed_network(model):
    run(f"{COMPRESS} --data samples.npy --batch-size 6 --onnx out.onnx")
    samples = torch.from_numpy(np.load("samples.npy"))
    net = quantized(model, samples)
    (result,) = onnx_runner("out.onnx")(input=samples[:5])
    assert snr(result, net(samples[:5])) > snr(result, model(samples[:5])) + 10


def test_onnx_axes_and_refusals():
    torch.jit._script.script(Tokens()).save("tokens.pt")
    write_config("none.json")
    command = "compress tokens.pt -c none.json -i 2x5:long -i 2x5 --onnx out.onnx"
    run(f"{command} --sequence-axis 1")
    given = {"ids": torch.randint(10, (3, 8)), "scale": torch.rand(3, 8)}
    expected = list(torch.jit._serialization.load("tokens.pt")(**given))
    torch.testing.assert_close(onnx_runner("out.onnx")(**given), expected)
    run(f"{command} --fixed-batch")
    with pytest.raises(Exception, match="invalid dimensions"):
        onnx_runner("out.onnx")(**{name: each[:, :5] for name, each in given.items()})
    torch.jit._script.script(Branch()).save("branch.pt")
    error = run("compress branch.pt -c none.json -i 2x4 --onnx branch.onnx", 1).stderr
    assert "Branch/item_0" in error and not Path("branch.onnx").exists()


def test_the_output_file_is_the_compressed_network(model):
    config = write_config("both.json", SPARSE, INT8, input_info={"sample_size": [2, 3, 4, 4]})
    result = run("compress model.pt --config both.json --data samples.npy --output out.pt")
    assert "at any batch size" in result.stderr and "does not train" in result.stderr
    assert "\r" not in result.stderr

    batches = torch.from_numpy(np.load("samples.npy")).split(2)
    net = netfold.wrap(model, batches[0])
    controller = netfold.compress(net, config, batches)
    assert result.stdout == f"{controller.statistics()}\n{net.cost()}"
    x, loaded = torch.randn(5, 3, 4, 4), torch.jit._serialization.load("out.pt")
    torch.testing.assert_close(loaded(x), net(x))
    assert not torch.allclose(loaded(x), model(x), atol=1e-2)
    with pytest.raises(torch.jit.Error, match=r"for the shape \[N, 3, 4, 4\]"):
        loaded(torch.randn(1, 3, 2, 10))


def test_a_trace_that_fixes_the_batch_size_says_so():
    tokens, data = Tokens(), {"scale": torch.rand(5, 3), "ids": torch.randint(10, (5, 3))}
    torch.jit._script.script(tokens).save("tokens.pt")
    save_file(data, "data.safetensors")
    result = run("compress tokens.pt -c int8.json -d data.safetensors -b 2 -o out.pt")
    assert "4 sample(s)" in result.stderr and "only at batch size 2" in result.stderr
    batches = [(data["ids"][i : i + 2], data["scale"][i : i + 2]) for i in (0, 2)]
    net, loaded = netfold.wrap(tokens, batches[0]), torch.jit._serialization.load("out.pt")
    netfold.compress(net, "int8.json", batches)
    torch.testing.assert_close(loaded(*batches[1]), net(*batches[1]))
    with pytest.raises(torch.jit.Error, match=r"ids for the shape \[2, 3\]"):
        loaded(**data)


def test_a_model_that_branches_is_not_written():
    torch.jit._script.script(Branch()).save("branch.pt")
    save_file({"any key": torch.tensor([[1.0] * 4, [-1.0] * 4])}, "data.safetensors")
    Path("out.pt").write_text("earlier")
    before = set(os.listdir())
    error = run("compress branch.pt -c int8.json -d data.safetensors -o out.pt", 1).stderr
    assert "tracing cannot reproduce" in error and "sample 1" in error
    assert Path("out.pt").read_text() == "earlier" and set(os.listdir()) == before


def test_memory_order_byte_order_and_width_do_not_matter():
    np.save("odd.npy", np.asfortranarray(np.load("samples.npy").astype(">f8")))
    assert run(f"{COMPRESS} -d odd.npy").stdout == run(f"{COMPRESS} -d samples.npy").stdout


def test_progress_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        run(f"{COMPRESS} -d samples.npy", stdout=subprocess.PIPE, stderr=stderr)
        os.set_blocking(reader, False)
        assert b"Calibrating" in shown.read(4096)


def npy(shape, descr="<f4", data=b""):
    header = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


BAD_DATA = {
    "is not a .npy file": b"PK\x03\x04",
    "ends inside its header": npy((1,))[:20],
    "holds 4 bytes of data, but its header needs 4398046511104": npy((2**40,), data=bytes(4)),
    "too large for any file": npy((2**40, 2**40)),
    "has a shape too large": npy((0, 2**40, 2**40)),
    "invalid shape": npy((-1,)),
    'has the dtype "|O"': npy((1,), "|O"),
    "needs samples along its first dimension": npy((0, 3)),
    "the model failed on the example (float32[1, 2])": npy((1, 2), data=bytes(8)),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data(message):
    Path("bad.npy").write_bytes(BAD_DATA[message])
    assert message in run(f"{COMPRESS} --data bad.npy", 1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("inspect model.pt -i 1x0x4", 2, '"1x0x4" is not a shape'),
        ("inspect model.pt -i 1x4:real", 2, '"real" is not a dtype'),
        ("inspect model.pt -i 1x4 --json --csv", 2, "excludes"),
        ("inspect absent.pt -i 1x4", 1, "Cannot read absent.pt"),
        ("inspect int8.json -i 1x4", 1, "cannot be loaded as TorchScript"),
        ("inspect model.pt -i 1x4 -i 1x4", 1, "too many inputs. The model has forward(input: "),
        (COMPRESS, 1, "needs an example"),
        (f"{COMPRESS} -i 1x3x4x4", 1, "needs data"),
        (f"{COMPRESS} -d samples.npy -b 7", 1, "there are 6 samples"),
        (f"{COMPRESS} -d samples.npy -o ./model.pt", 1, "another of this command's files"),
        (f"{COMPRESS} -d samples.npy -o absent/out.pt", 1, "Cannot write absent/out.pt"),
    ],
)
def test_mistakes(arguments, code, message):
    result = run(arguments, code)
    assert message in result.stderr and "frame #" not in result.stderr and not result.stdout


def test_a_checkpoint_passes_between_the_tool_and_python():
    # Hooks on the first and the last operators need the inputs and outputs to match.
    class Edges(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 1)

        def forward(self, images):
            y = self.conv(images.sin()) + images
            return y, {"mean": y.mean()}

    torch.jit._script.script(Edges()).save("edges.pt")
    x = torch.from_numpy(np.load("samples.npy"))
    config = write_config("both.json", SPARSE, INT8 | {"quantize_outputs": True})
    run("compress edges.pt --config both.json --data samples.npy -b 6 --save tool.safetensors")
    net = netfold.wrap(torch.jit._serialization.load("edges.pt").eval(), x)
    controller = netfold.compress(net, config, [x])
    loaded, _ = netfold.load(torch.jit._serialization.load("edges.pt").eval(), "tool.safetensors")
    assert loaded.dry_run(x)
    torch.testing.assert_close(loaded(x), net(x), rtol=0, atol=0)

    net.wrapped.conv.weight.data *= 0.5
    netfold.save(net, "python.safetensors")
    assert run("inspect edges.pt --load python.safetensors").stdout == str(net.cost())
    printed = run("compress edges.pt --load python.safetensors --output traced.pt").stdout
    assert str(controller.statistics()) in printed
    torch.testing.assert_close(torch.jit._serialization.load("traced.pt")(x), net(x))
    assert "another model" in run("inspect model.pt --load python.safetensors", 1).stderr
    assert "--config or --load" in run("compress edges.pt", 2).stderr
