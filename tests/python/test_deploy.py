"""Compressed networks as ONNX files and as frozen programs, against their simulation."""

import collections
import copy
import json
import os
import subprocess
import sys

import onnx
import pytest
import safetensors
import safetensors.torch
import torch
import torchvision
import transformers
from deploy_support import both, call, export, in_float, randomize_norms, snr
from support import INT8, Net, Point, TwoLayers, install, quantized
from torch import nn

import netfold


def compressed(model, example, *algorithms, **settings):
    net = netfold.wrap(randomize_norms(model), example, record_training=False)
    config = {"compression": [*algorithms, {"algorithm": "quantization", **settings}]}
    netfold.compress(net, config, [example])
    return net


def assert_rounds_alike(actual, expected):
    """All but a few values, whose rounding tipped the other way, agree to float precision."""
    error = (actual - expected).abs() / expected.abs().max()
    assert error.median() < 1e-4 and error.max() < 0.05


def assert_follows(net, example, folder, others=(), **options):
    """Returns the program, after checking it and the ONNX file against the network."""
    from_file, program = both(net, example, folder, **options)
    for given in (example, *others):
        expected = call(net, given)[0]
        assert_rounds_alike(call(program, given)[0], expected)
        # ONNX rounds each bias to the scale of its sums, which tips more.
        assert snr(call(from_file, given)[0], expected) > 30
    return program


def operators(path):
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 5, 2, 2, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        )
        self.branch = nn.Sequential(
            nn.Conv2d(8, 24, 1),
            nn.ReLU6(),
            nn.Conv2d(24, 24, 3, padding=1, groups=24),
            nn.Hardswish(),
            nn.Conv2d(24, 8, 3, padding=2, dilation=2, groups=2),
            nn.BatchNorm2d(8),
        )
        self.gate = nn.Conv2d(8, 8, 1)
        self.left, self.right = nn.Conv2d(8, 5, 3, padding=1), nn.Conv2d(8, 2, 1)
        self.mix = nn.Conv2d(7, 16, 1)
        self.head = nn.Linear(16, 40)

    def forward(self, x):
        x = self.stem(x)
        out = self.branch(x)
        out += x
        out = out.relu_()
        out = out * self.gate(out.mean((2, 3), keepdim=True)).sigmoid()
        out = self.mix(torch.cat([self.left(out).relu(), self.right(out)], 1))
        return self.head(nn.functional.adaptive_avg_pool2d(out, 1).flatten(1))


def pictures(batch=8):
    return torch.randn(batch, 3, 19, 22)


def test_a_convolutional_network_stays_in_integers(tmp_path):
    net = compressed(Residual(), pictures())
    others = pictures(1), pictures(13).contiguous(memory_format=torch.channels_last)
    assert in_float(assert_follows(net, pictures(), tmp_path, others)) == set()
    model = onnx.load(tmp_path / "model.onnx")
    assert {node.domain for node in model.graph.node} == {""}
    assert "BatchNormalization" not in operators(tmp_path / "model.onnx")
    matrices = [each for each in model.graph.initializer if len(each.dims) > 1]
    assert {each.data_type for each in matrices} == {onnx.TensorProto.INT8}
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "performance"},
        {"weights": {"mode": "asymmetric"}},
        {"weights": {"per_channel": False}, "overflow_fix": "enable"},
        {"weights": {"bits": 4}, "activations": {"bits": 6}},
        {"activations": {"per_channel": True}},
        {"quantize_inputs": False, "quantize_outputs": True, "ignored_scopes": ["mix"]},
    ],
    ids=json.dumps,
)
def test_quantizer_settings(settings, tmp_path):
    assert_follows(compressed(Residual(), pictures(), **settings), pictures(), tmp_path)


@pytest.mark.parametrize("mode", ["symmetric", "asymmetric"])
def test_batch_norms_with_negative_dead_and_tiny_factors(mode, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1))
    net = netfold.wrap(randomize_norms(model), pictures())
    model[1].weight.data = torch.tensor([-1.5, 0, 1e-12, 1])
    model[1].bias.data = torch.tensor([0.3, 1, -2, 0])
    config = {"compression": {"algorithm": "quantization", "weights": {"mode": mode}}}
    netfold.compress(net, config, [pictures()])
    assert in_float(assert_follows(net, pictures(), tmp_path)) == set()


def test_two_branches_through_one_batch_norm(tmp_path):
    def body(m, x):
        return m.last((m.norm(m.a(x)) + m.norm(m.b(x))).relu())

    convolutions = {"a": nn.Conv2d(3, 4, 1), "b": nn.Conv2d(3, 4, 1), "last": nn.Conv2d(4, 2, 3)}
    net = compressed(Net(body, norm=nn.BatchNorm2d(4), **convolutions), pictures())
    assert in_float(assert_follows(net, pictures(), tmp_path)) == set()


@pytest.mark.parametrize(
    "activation",
    [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Hardsigmoid(), nn.Tanh(), nn.LeakyReLU(0.2)],
    ids=str,
)
def test_activations_are_fused(activation, tmp_path):
    model = nn.Sequential(nn.Linear(22, 33), activation, nn.Linear(33, 5), nn.ReLU())
    net = compressed(model, pictures() * 3, smooth_quant=False)
    assert in_float(assert_follows(net, pictures(), tmp_path)) == set()


def test_other_convolutions(tmp_path):
    model = nn.Sequential(
        nn.ConvTranspose2d(3, 4, 2, 2),
        nn.Unflatten(1, (2, 2)),
        nn.Conv3d(2, 3, 2, padding=1),
        nn.Flatten(2),
        nn.Conv1d(3, 4, 4, 3, 1),
    )
    program = assert_follows(compressed(model, pictures()), pictures(), tmp_path)
    assert in_float(program) == {"convolution"}
    assert [(each.address, each.reason) for each in program.float_operators()] == [
        ("Sequential/ConvTranspose2d[0]/conv_transpose2d_0", "it is a transposed convolution")
    ]


SATURATING = """
import torch, netfold
from torch import nn
for layer, shape in [
    (nn.Conv2d(16, 16, 3), (2, 16, 6, 6)),
    (nn.Conv2d(3, 16, 3), (2, 3, 6, 6)),
    (nn.Conv2d(16, 16, 3, groups=16), (2, 16, 6, 6)),
    (nn.Conv2d(5, 5, 3, groups=5, dilation=2), (2, 5, 6, 6)),
    (nn.Conv1d(16, 16, 3, groups=16), (2, 16, 6)),
    (nn.Conv2d(4, 8, 3, groups=4), (2, 4, 6, 6)),
    (nn.Linear(64, 16), (3, 64)),
]:
    for mode in ("symmetric", "asymmetric"):
        nn.init.uniform_(layer.weight, 0.9, 1)
        x = 1 - torch.rand(shape) / 10
        net = netfold.wrap(layer.eval(), x)
        config = {"algorithm": "quantization", "weights": {"mode": mode}, "overflow_fix": "disable"}
        netfold.compress(net, {"compression": config}, [x])
        torch.testing.assert_close(netfold.freeze(net, x)(x), net(x), rtol=1e-5, atol=0)
"""


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE", "ALL"])
def test_large_products_do_not_saturate(instructions):
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": instructions, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", SATURATING], env=environment, check=True)


def test_sparse_weights_are_stored_masked(tmp_path):
    sparsity = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}
    net = compressed(Residual(), pictures(), sparsity)
    assert_follows(net, pictures(), tmp_path)
    stored = onnx.load(tmp_path / "model.onnx").graph.initializer
    weights = [onnx.numpy_helper.to_array(each) for each in stored if len(each.dims) > 1]
    assert sum((each == 0).sum() for each in weights) >= 0.49 * sum(each.size for each in weights)


def test_a_shrunk_network_is_stored_small(tmp_path):
    def body(m, x):
        return m.head(m.b(m.norm(m.a(x)).relu()).relu().mean((2, 3)).view(-1, 32))

    layers = {"a": nn.Conv2d(3, 32, 3), "b": nn.Conv2d(32, 32, 3), "head": nn.Linear(32, 40)}
    masked = netfold.wrap(randomize_norms(Net(body, norm=nn.BatchNorm2d(32), **layers)), pictures())
    params = {"schedule": "baseline", "pruning_target": 0.5, "prune_first_conv": True}
    pruning = {"algorithm": "filter_pruning", "pruning_init": 0.5, "params": params}
    netfold.compress(masked, {"compression": pruning})
    net, x = netfold.shrink(masked), pictures(3)
    for deployed in both(net, pictures(), tmp_path):
        torch.testing.assert_close(call(deployed, x), call(masked, x))
    stored = {tuple(each.dims) for each in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert {(16, 3, 3, 3), (16, 16, 3, 3), (40, 16)} <= stored
    netfold.compress(net, INT8, [pictures()])
    assert in_float(assert_follows(net, x, tmp_path)) == set()


def test_a_folded_network(tmp_path):
    net = netfold.wrap(randomize_norms(Residual()), pictures())
    assert netfold.fold_batch_norm(net)
    netfold.compress(net, INT8, [pictures()])
    assert in_float(assert_follows(net, pictures(), tmp_path)) == set()


@pytest.mark.parametrize(
    "name",
    [
        *("resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1"),
        *("regnet_y_400mf", "mnasnet0_5"),
    ],
)
def test_torchvision(name, tmp_path):
    model = randomize_norms(torchvision.models.get_model(name, num_classes=10))
    x = torch.randn(2, 3, 32, 32)
    net = netfold.wrap(model, x, record_training=False)
    for deployed in both(net, x, tmp_path):
        assert snr(call(deployed, x[:1])[0], call(model, x[:1])[0]) > 80


def language_model(name):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
    if name == "gpt2":
        config = transformers.GPT2Config(**sizes, n_positions=24, bos_token_id=1, eos_token_id=2)
        return transformers.GPT2LMHeadModel(config).eval()
    if name == "llama":
        config = transformers.LlamaConfig(**sizes, intermediate_size=16, num_key_value_heads=1)
        return transformers.LlamaForCausalLM(config).eval()
    config = transformers.BertConfig(**sizes, intermediate_size=16, max_position_embeddings=24)
    return transformers.BertForMaskedLM(config).eval()


def tokens(batch, length, padded=True):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, length // 2 + 1 :] = not padded
    return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask}


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_language_models_take_any_length_and_padding(name, tmp_path):
    model, example = language_model(name), tokens(2, 9, padded=False)
    net = netfold.wrap(model, example, record_training=False)
    others = tokens(1, 1), tokens(3, 24), tokens(4, 5, padded=False)
    for deployed in both(net, example, tmp_path, sequence_axis=1):
        for given in others:
            torch.testing.assert_close(call(deployed, given)[0], call(model, given)[0])
    netfold.compress(net, INT8, [tokens(8, 24)])
    from_file, program = both(net, example, tmp_path, sequence_axis=1)
    assert program(**example).keys() == {"logits"}
    assert "linear" not in in_float(program)
    for given in others:
        simulated = call(net, given)[0]
        # Nearer to the simulation than that is to the float model.
        for deployed in (from_file, program):
            assert snr(call(deployed, given)[0], simulated) > snr(simulated, call(model, given)[0])


def test_a_vision_transformer(tmp_path):
    model = torchvision.models.VisionTransformer(16, 4, 2, 2, 32, 48, num_classes=20)
    nn.init.normal_(model.heads.head.weight)
    x = torch.randn(4, 3, 16, 16)
    program = assert_follows(compressed(model, x), x, tmp_path, [x[:1]])
    assert in_float(program) == {"add", "cat", "layer_norm", "scaled_dot_product_attention"}


def test_a_quantized_lstm(tmp_path):
    x = torch.randn(4, 6, 3)
    net = compressed(nn.LSTM(3, 8, batch_first=True), x)
    assert in_float(assert_follows(net, x, tmp_path, [x[:1, :2]], sequence_axis=1)) == {"lstm"}


def test_int8_files_are_a_quarter_of_float_ones(tmp_path):
    model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 32, 32)
    export(netfold.wrap(model, x, record_training=False), x, tmp_path / "float.onnx")
    both(compressed(model, x), x, tmp_path)
    for name in ("model.onnx", "program.safetensors"):
        assert (tmp_path / name).stat().st_size < 0.27 * (tmp_path / "float.onnx").stat().st_size


def test_external_data(tmp_path):
    model, x = nn.Sequential(nn.Linear(50, 70), nn.Linear(70, 30)), torch.randn(2, 50)
    net, path = netfold.wrap(model, x), tmp_path / "model.onnx"
    run = export(net, x, path, external_data_above=1000)
    assert path.stat().st_size < 2000 < 22400 < (tmp_path / "model.onnx.data").stat().st_size
    torch.testing.assert_close(run(x), call(model, x))
    assert netfold.compare(net, x, path, min_snr_db=100).first_divergence is None


def test_an_unsupported_operator_leaves_the_earlier_file(tmp_path):
    model, x = Net(lambda m, x: m.a(x).lgamma(), a=nn.Linear(4, 4)), torch.randn(2, 4)
    net, path = netfold.wrap(model, x), tmp_path / "model.onnx"
    path.write_text("earlier")
    with pytest.raises(netfold.Error, match="Net/lgamma_0 cannot be exported.*aten::lgamma"):
        export(net, x, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
    program = netfold.freeze(net, x)
    torch.testing.assert_close(program(x), model(x))
    assert "lgamma" in in_float(program)


def test_compare_names_the_first_layer_that_diverges(tmp_path):
    x = pictures()
    net = compressed(Residual(), x)
    _, program = both(net, x, tmp_path)
    changed = copy.deepcopy(net)
    install(changed, Point.weight("branch.2.weight"), lambda weight: weight.flip(2))
    for deployed in (program, tmp_path / "model.onnx"):
        comparison = netfold.compare(net, x, deployed)
        assert comparison.first_divergence is None
        assert len(comparison.layers) == 10 and comparison.layers[-1].name == "output"
        wrong = netfold.compare(changed, x, deployed).first_divergence
        assert wrong == "Residual/Sequential[branch]/Conv2d[2]/conv2d_0"


def test_inputs_that_a_program_does_not_cover():
    x = pictures()
    program = netfold.freeze(compressed(Residual(), x), x)
    assert repr(program.inputs) == "[x: torch.float32[batch, 3, 19, 22]]"
    for args, kwargs, message in [
        (
            (x[..., :20],),
            {},
            r"is float32\[8, 3, 19, 20\], but must be float32\[batch, 3, 19, 22\]",
        ),
        ((x.double(),), {}, "is float64"),
        ((x[0],), {}, "but must be"),
        ((x[:0],), {}, "is empty"),
        ((x.to("meta"),), {}, "dense tensor on the CPU"),
        ((x, x), {}, r"takes 1 tensor\(s\) \(x\), but got 2"),
        ((), {"y": x}, r"takes \['x'\], but got \['y'\]"),
        ((x, True), {}, "takes only tensors"),
        ((x * torch.nan,), {}, "holds NaN"),
    ]:
        with pytest.raises(netfold.Error, match=message):
            program(*args, **kwargs)
    with torch.autocast("cpu"):
        assert torch.equal(program(x=x.requires_grad_()), program(x.detach().mT.contiguous().mT))


@pytest.mark.parametrize(
    "mix",
    [
        lambda y: y.relu().flatten(1)[:, :9].softmax(1),
        lambda y: y - y.mean(0),
        lambda y: y.softmax(0),
        lambda y: y.flip(0),
        lambda y: y.cumsum(0),
        lambda y: y * len(y),
        lambda y: y + torch.full_like(y, len(y)),
        lambda y: y + torch.arange(len(y)).view(-1, 1, 1, 1),
        lambda y: y.transpose(0, 1).reshape(y.shape),
        lambda y: nn.functional.batch_norm(y, None, None, training=True),
        lambda y: nn.functional.scaled_dot_product_attention(*[y[:, :, 0, 0]] * 3),
    ],
)
@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_is_split_only_where_samples_are_apart(mix, threads):
    model, x = Net(lambda m, x: mix(m.a(x)), a=nn.Conv2d(1, 32, 1)), torch.randn(7, 1, 100, 100)
    program = netfold.freeze(netfold.wrap(model, x[:2], record_training=False), x[:2])
    torch.set_num_threads(threads)
    try:
        torch.testing.assert_close(program(x), model(x), rtol=1e-4, atol=1e-4)
    finally:
        torch.set_num_threads(1)


def test_a_size_past_a_slice_is_an_error():
    model, x = Net(lambda _, x: x[:50] * len(x[:50])), torch.randn(2, 4)
    with pytest.raises(netfold.Error):
        netfold.freeze(netfold.wrap(model, x), x)(torch.randn(60, 4))


def first_step(**changes):
    return lambda program: program["steps"][0].update(changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            first_step(op="aten::from_file", args=["file", *[None] * 6]),
            "not a pure tensor operator",
        ),
        (first_step(op="aten::relu_", args=[{"value": 0}]), "not a pure tensor operator"),
        (first_step(op="aten::item", args=[{"value": 0}]), "not a pure tensor operator"),
        (first_step(op="aten::as_strided", args=[{"value": 0}, [9], [9]]), "not a pure tensor"),
        (first_step(op="aten::nothing"), "no operator aten::nothing"),
        (first_step(op="aten::relu", args=[{"value": 4}]), "read before it is defined"),
        (first_step(results=[0]), "defined twice"),
        (first_step(results=[10**6]), "no value 1000000"),
        (first_step(args=[]), "takes 6 arguments"),
        (lambda program: program["values"][1].update(shape=[7]), "the tensor 1 is not"),
        (lambda program: program.pop("outputs"), "outputs"),
        (lambda p: p["values"][0].update(shape=[{"size": [1e300, 0, 0, 0]}]), "not four integers"),
    ],
)
def test_damaged_programs_are_refused(damage, message, tmp_path):
    x, path = torch.randn(2, 4), tmp_path / "program.safetensors"
    netfold.freeze(quantized(TwoLayers(), x), x).save(path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    program = json.loads(metadata["netfold.program"])
    damage(program)
    metadata["netfold.program"] = json.dumps(program)
    safetensors.torch.save_file(safetensors.torch.load_file(path), tmp_path / "bad", metadata)
    with pytest.raises(netfold.Error, match=f"holds no valid program.*{message}"):
        netfold.load_program(tmp_path / "bad")


@pytest.mark.parametrize("bits", [2, 4])
@torch.no_grad()
def test_a_bias_stays_exact_at_few_bits(bits, tmp_path):
    torch.manual_seed(0)
    layers = (nn.Conv1d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 32), nn.ReLU())
    x = torch.randn(16, 4, 8)
    net = netfold.wrap(nn.Sequential(*layers, nn.Linear(32, 10)).eval(), x)
    keys = {"weights": {"bits": bits}, "activations": {"bits": bits}}
    netfold.compress(net, {"compression": {"algorithm": "quantization", **keys}}, [x])
    assert snr(export(net, x, tmp_path / "model.onnx")(x)[0], net(x)) > 90
