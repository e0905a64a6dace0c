"""Packed weights, against plain PyTorch and ONNX Runtime."""

import copy
import threading

import onnx
import pytest
import torch
import torch.nn.functional as F
import transformers
from deploy_support import export, snr
from torch import nn

import netfold

# A result of the bfloat16 kernels has been rounded twice, each time to about 55 dB.
KERNEL_DB = 46
FLOAT_DB = 110


def packed(model, example, data=None, **keys):
    net = netfold.wrap(model, example)
    config = {"compression": {"algorithm": "weight_compression", **keys}}
    return net, netfold.compress(net, config, data).statistics()["weight_compression"]


def stripped(net):
    plain = copy.deepcopy(net.wrapped).to_empty(device="cpu")
    if hasattr(plain, "tie_weights"):
        plain = type(plain)(plain.config).eval()
    plain.load_state_dict(netfold.strip(net))
    return plain


def buffers(net):
    return dict(net.hooks.list()[0].fn.named_buffers())


def rounded(weight, bits, group_size, mode):
    """Rounding to nearest, a group at a time, with the scale raised to a bfloat16 number."""
    bottom, top = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    parts = []
    for group in weight.split(weight.shape[1] if group_size < 0 else group_size, 1):
        low, high = group.amin(1, True).clamp(max=0), group.amax(1, True).clamp(min=0)
        symmetric = mode == "symmetric"
        exact = (high / top).maximum(low / bottom) if symmetric else (high - low) / (top - bottom)
        fraction, exponent = exact.frexp()
        scale = ((fraction * 256).ceil() / 256).ldexp(exponent)
        zero = 0 if symmetric else bottom - (low / scale).round()
        parts.append((((group / scale).round() + zero).clamp(bottom, top) - zero) * scale)
    return torch.cat(parts, 1)


def kernels_of(run):
    with torch.profiler.profile() as profile, torch.no_grad():
        run()
    return {event.name for event in profile.events() if "pack_mm" in event.name}


def mlp():
    return nn.Sequential(nn.Linear(80, 96), nn.GELU(), nn.Linear(96, 20)).eval()


def language_model(name, **more):
    sizes = {"vocab_size": 50, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, **more}
    if name == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    config = transformers.LlamaConfig(**sizes, intermediate_size=40)
    return transformers.LlamaForCausalLM(config).eval()


def tokens(*shape):
    return torch.randint(3, 50, shape)


@pytest.mark.parametrize("mode", ["symmetric", "asymmetric"])
@pytest.mark.parametrize("bits", [8, 4, 3])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group_size"),
    [(256, 64, 128), (192, 300, 128), (101, 7, 32), (101, 21, -1), (48, 5, -1), (30, 3, 7)],
)
@torch.no_grad()
def test_nearest_is_plain_rounding(inputs, outputs, group_size, bits, mode):
    model = nn.Linear(inputs, outputs)
    before = model.weight.clone()
    few, many = torch.randn(2, 3, inputs), torch.randn(600, inputs)
    net, statistics = packed(model, few, bits=bits, group_size=group_size, mode=mode)
    expected = rounded(before, bits, group_size, mode)
    assert torch.equal(netfold.strip(net)["weight"], expected)
    assert snr(net(few), F.linear(few, expected, model.bias)) > KERNEL_DB
    assert snr(net(many), F.linear(many, expected, model.bias)) > FLOAT_DB
    assert net(many[:0]).shape == (0, outputs)
    assert statistics.tables["weights"][0].values["snr_db"] == pytest.approx(
        snr(expected, before), abs=0.01
    )
    assert torch.equal(model.weight, before)


@pytest.mark.parametrize(
    ("bits", "kernel"), [(8, "_weight_int8pack_mm"), (4, "_weight_int4pack_mm_for_cpu")]
)
def test_few_rows_run_on_libtorchs_kernels(bits, kernel):
    x = torch.randn(1, 80)
    net, _ = packed(mlp(), x, bits=bits)
    assert kernels_of(lambda: net(x)) == {f"aten::{kernel}"}


@pytest.mark.parametrize(("bits", "row_bytes"), [(8, 256 + 3), (4, 128 + 6), (3, 96 + 6)])
def test_cost_counts_the_packed_bytes(bits, row_bytes):
    net, statistics = packed(nn.Linear(256, 10), torch.randn(1, 256), bits=bits)
    assert statistics.values["packed_bytes"] == 10 * row_bytes
    assert net.cost().stored_bytes == 10 * row_bytes + 10 * 4
    assert net.cost().bit_operations == 2560 * bits * 32


class Spelled(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(24, 64))
        self.columns = nn.Parameter(torch.randn(64, 24))
        self.bias = nn.Parameter(torch.randn(24))
        self.spelling = spelling

    def forward(self, x):
        return self.spelling(self, x)


SPELLINGS = {
    "linear": lambda m, x: F.linear(x, m.weight),
    "vector": lambda m, x: F.linear(x[0], m.weight, m.bias),
    "t_addmm": lambda m, x: torch.addmm(m.bias, x, m.weight.t()),
    "addmm": lambda m, x: torch.addmm(x[:, :24], x, m.columns, beta=0.5, alpha=2),
    "mm": lambda m, x: x.mm(m.columns).relu_(),
    "matmul": lambda m, x: (x[None] @ m.weight.T).add_(m.bias),
    "parts": lambda m, x: torch.cat([F.linear(x, part) for part in m.weight.chunk(2)], 1),
    "loop": lambda m, x: F.linear(F.pad(F.linear(x, m.weight), (0, 40)), m.weight),
}


@pytest.mark.parametrize("method", ["nearest", "gptq"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_run_packed_and_pass_gradients(name, method):
    x = torch.randn(9, 64)
    net, statistics = packed(Spelled(SPELLINGS[name]), x, [x], method=method, group_size=32)
    assert {row.note for row in statistics.tables["weights"]} == {method}
    plain = stripped(net)
    with torch.no_grad():
        assert snr(net(x), plain(x)) > KERNEL_DB
    assert kernels_of(lambda: net(x)) == {"aten::_weight_int4pack_mm_for_cpu"}
    x.requires_grad_()
    actual, expected = (torch.autograd.grad(f(x).square().sum(), x)[0] for f in (net, plain))
    assert snr(actual, expected) > FLOAT_DB


def correlated(rows, inputs):
    generator = torch.Generator().manual_seed(1)
    mixing = torch.randn(8, inputs, generator=generator)
    sizes = torch.randn(inputs, generator=generator).exp()
    return (torch.randn(rows, 8) @ mixing + 0.3 * torch.randn(rows, inputs) + 1) * sizes


def test_gptq_follows_the_papers_update():
    model, x = nn.Linear(150, 40, bias=False), correlated(2000, 150)
    net, _ = packed(model, x[:1], x.split(300), group_size=64, num_samples=2000, damping=0.05)
    state = buffers(net)
    steps = state["scales"].double().repeat_interleave(64, 1)[:, :150] * state["factors"]
    zeros = state["zero_points"].double().repeat_interleave(64, 1)
    hessian = (x.T @ x).double() / len(x)
    squares = hessian.diag()
    unit = x.var(0, correction=0) + 0.01 * (squares + squares.median())
    inverse = (hessian + (0.05 + 0.5 * 150 / 2000) * unit.diag()).inverse()
    weight = model.weight.detach().double()
    for i in squares.argsort(descending=True):
        level = ((weight[:, i] / steps[:, i]).round() + zeros[:, i]).clamp(-8, 7)
        error = weight[:, i] - (level - zeros[:, i]) * steps[:, i]
        weight -= (error / inverse[i, i]).outer(inverse[i])
        inverse -= inverse[:, i].outer(inverse[i]) / inverse[i, i]
    # A tie that float32 breaks the other way changes the rest of its row.
    same_rows = torch.isclose(netfold.strip(net)["weight"].double(), weight, atol=1e-6).all(1)
    assert same_rows.sum() >= 38


@pytest.mark.parametrize(("bits", "group_size", "gain"), [(4, 64, 3), (3, 32, 3), (4, -1, 1)])
@torch.no_grad()
def test_calibration_lowers_the_error_on_other_data(bits, group_size, gain):
    model, data, x = nn.Linear(300, 40), correlated(1024, 300), correlated(600, 300)
    nn.init.normal_(model.weight)
    quality = {}
    for method in ("nearest", "awq", "gptq"):
        net, _ = packed(model, x, [data], method=method, bits=bits, group_size=group_size)
        quality[method] = snr(net(x), model(x))
    assert quality["nearest"] + gain < quality["awq"] < quality["gptq"] - 3


@pytest.mark.parametrize("method", ["awq", "gptq"])
@pytest.mark.parametrize("kind", ["zeros", "one_row", "copies", "dead", "huge"])
@torch.no_grad()
def test_singular_statistics_give_sound_weights(kind, method):
    model, x = nn.Linear(64, 16), torch.randn(4000, 64)
    model.weight[3] = 0
    data = {
        "zeros": x * 0,
        "one_row": x[:1],
        "copies": x[:, :1].expand(-1, 64),
        "dead": x * (torch.arange(64) % 2),
        "huge": x[:, :1].expand(-1, 64) * 1e12 + 1e15,
    }[kind]
    keys = {"damping": 1e-12} if method == "gptq" else {}
    net, _ = packed(model, x, [data], method=method, **keys)
    weight = netfold.strip(net)["weight"]
    assert snr(weight, model.weight) > 6
    assert not weight[3].any()


def test_a_cache_on_disk_gives_the_same_weights(tmp_path):
    model, data = mlp(), correlated(64, 80).split(8)
    spilled = {"memory_mb": 0, "directory": str(tmp_path)}
    a, b = (packed(model, data[0], data, cache=cache)[0] for cache in ({}, spilled))
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["nearest", "awq", "gptq"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
@torch.no_grad()
def test_language_models_generate_packed(name, method):
    x = tokens(2, 6)
    net, statistics = packed(language_model(name), x, [tokens(4, 9), x], method=method)
    bits = {row.name: row.values["bits"] for row in statistics.tables["weights"]}
    assert {key for key in bits if bits[key] == 8} == {
        "gpt2": {"transformer.wte.weight", "transformer.wpe.weight"},
        "llama": {"model.embed_tokens.weight", "lm_head.weight"},
    }[name]
    assert len(bits) == sum(each.dim() == 2 for each in net.wrapped.parameters())
    plain = stripped(net)
    net.release_float_weights()
    assert all(each.isnan().all() for each in net.wrapped.parameters() if each.dim() == 2)
    options = {"output_logits": True, "return_dict_in_generate": True, "min_new_tokens": 4}
    generated = net.generate(x, max_new_tokens=4, do_sample=False, **options)
    expected = plain(generated.sequences).logits[:, 5:-1]
    assert snr(torch.stack(generated.logits, 1), expected) > 40


@torch.no_grad()
def test_what_all_words_share_costs_no_precision():
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 50, bias=False))
    model[1].weight += 100 * torch.randn(32)
    x = tokens(7)
    net, _ = packed(model, x)
    assert snr(net(x).log_softmax(1), model(x).log_softmax(1)) > 35


def test_selectors_and_overrides():
    overrides = {"*mlp*": {"bits": 3, "group_size": 16}, "lm_head": {"bits": 4}}
    _, statistics = packed(
        language_model("gpt2"),
        tokens(1, 4),
        ignored_scopes=["transformer.h.1", "transformer.wpe"],
        scope_overrides=overrides,
    )
    rows = {row.name: row.values for row in statistics.tables["weights"]}
    assert {name: (row["bits"], row["group_size"]) for name, row in rows.items()} == {
        "transformer.wte.weight": (4, 48),
        "transformer.h.0.attn.c_attn.weight": (4, 48),
        "transformer.h.0.attn.c_proj.weight": (4, 48),
        "transformer.h.0.mlp.c_fc.weight": (3, 16),
        "transformer.h.0.mlp.c_proj.weight": (3, 16),
    }


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
        self.sliced, self.shared, self.plain = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        x = self.shared(self.normed(self.conv(x))) + self.shared.weight.sum()
        return F.linear(self.plain(x), self.sliced.weight[: len(x)])


def test_weights_that_are_still_read_stay():
    x = torch.randn(3, 2, 8)
    net, statistics = packed(Mixed(), x)
    assert [row.name for row in statistics.tables["weights"]] == ["shared.weight", "plain.weight"]
    assert len(statistics.tables["float"]) == 3
    before = net(x)
    assert net.release_float_weights() == 8 * 8 * 4
    assert net.wrapped.plain.weight.untyped_storage().nbytes() == 4
    assert torch.equal(net(x), before)
    assert net.release_float_weights() == 0


def test_a_new_reader_of_a_released_weight_is_an_error():
    model = Spelled(lambda m, x: F.linear(x, m.weight) if len(x) > 1 else x @ m.weight.T)
    net, _ = packed(model, torch.randn(2, 64))
    net.release_float_weights()
    with pytest.raises(netfold.Error, match=r'"weight" in float, which has been released'):
        net(torch.randn(1, 64))


def released():
    net, _ = packed(mlp(), torch.randn(2, 80))
    net.release_float_weights()
    return net


def test_the_hook_of_a_released_weight_cannot_be_removed():
    net, x = released(), torch.randn(2, 80)
    before, hook = net(x), net.hooks.list()[0]
    with pytest.raises(netfold.Error, match=r'"0.weight" would be read in float'):
        net.hooks.remove(hook.point, hook.name)
    assert torch.equal(net(x), before)


def test_a_released_network_loads_states_and_casts():
    net, other, x = released(), released(), torch.randn(2, 80)
    net.load_state_dict({key: each.clone() for key, each in other.state_dict().items()})
    assert torch.equal(net(x), other(x))
    assert snr(net.double()(x.double()), other(x)) > KERNEL_DB
    assert net.wrapped[0].weight.untyped_storage().nbytes() == 8


def test_only_a_finished_schedule_is_packed():
    x, packing = torch.randn(2, 80), {"algorithm": "weight_compression"}
    schedule = {"sparsity_target": 0.8, "sparsity_target_epoch": 2}
    sparsity = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.1, "params": schedule}
    net = netfold.wrap(mlp(), x)
    with pytest.raises(netfold.Error, match="magnitude_sparsity has not reached its target"):
        netfold.compress(net, {"compression": [sparsity, packing]})
    assert len(net.hooks) == 0
    controller = netfold.compress(net, {"compression": sparsity})
    for _ in range(3):
        with pytest.raises(netfold.Error, match="has not reached its target"):
            netfold.compress(net, {"compression": packing})
        controller.scheduler.epoch_step()
    netfold.compress(net, {"compression": packing})
    net.release_float_weights()
    controller.scheduler.epoch_step()
    reported = controller.statistics()["magnitude_sparsity"].values["sparsity"]
    weights = torch.cat([netfold.strip(net)[f"{layer}.weight"].flatten() for layer in (0, 2)])
    assert reported == pytest.approx(0.8, abs=1e-3) == weights.eq(0).float().mean().item()


def test_a_light_mask_on_an_embedding_survives():
    model = nn.Embedding(100, 64)
    mask = torch.rand(100, 64) < 0.02
    model.weight.data[mask] = 0
    assert not netfold.strip(packed(model, tokens(7))[0])["weight"][mask].any()


@pytest.mark.parametrize("release", [False, True])
@torch.no_grad()
def test_checkpoints_and_copies(release, tmp_path):
    x, path = tokens(2, 5), tmp_path / "net.safetensors"
    net, statistics = packed(language_model("llama"), x, [x], method="awq", bits=3)
    expected, weights = net(x).logits, netfold.strip(net)
    netfold.save(net, path)
    size = path.stat().st_size
    if release:
        freed = net.release_float_weights()
        netfold.save(net, path)
        assert path.stat().st_size < size - 0.99 * freed
    loaded, controller = netfold.load(language_model("llama"), path)
    for other in (loaded, copy.deepcopy(net)):
        assert torch.equal(other(x).logits, expected)
        torch.testing.assert_close(netfold.strip(other), weights, rtol=0, atol=0)
        assert (other.release_float_weights() == 0) == release
    assert controller.statistics()["weight_compression"].values == statistics.values


@torch.no_grad()
def test_a_loaded_state_reaches_the_kernel():
    x = torch.randn(2, 80)
    (net, _), (other, _) = packed(mlp(), x), packed(mlp(), x)
    twin = copy.deepcopy(net)
    before = net(x)
    net.load_state_dict(other.state_dict())
    assert torch.equal(net(x), other(x))
    assert torch.equal(twin(x), before)


@pytest.mark.parametrize(
    ("dtype", "least"), [(torch.bfloat16, 38), (torch.float16, KERNEL_DB), (torch.double, FLOAT_DB)]
)
@torch.no_grad()
def test_other_dtypes(dtype, least):
    x = torch.randn(4, 80)
    net, _ = packed(mlp().to(dtype), x.to(dtype), [x.to(dtype)])
    assert net(x.to(dtype)).dtype == dtype
    assert snr(net(x.to(dtype)).float(), stripped(net).float()(x)) > least


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_autocast_inference_mode_tracing_and_threads():
    x = torch.randn(4, 80)
    with torch.inference_mode():
        net, _ = packed(mlp().requires_grad_(False), x, [x])
        first = net(x)
    expected = stripped(net)(x)
    with torch.autocast("cpu"):
        assert net(x).dtype == torch.bfloat16
        assert snr(net(x).float(), expected) > 38
    assert snr(torch.jit._trace.trace(net, x[:1], check_trace=False)(x), expected) > FLOAT_DB
    twin, results = copy.deepcopy(net), []
    threads = [threading.Thread(target=lambda: results.append(twin(x))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [torch.equal(result, first) for result in results] == [True] * 4


def test_masks_survive_gptq():
    x = correlated(64, 80)
    net = netfold.wrap(mlp(), x)
    netfold.compress(
        net, {"compression": {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}}
    )
    masked = netfold.strip(net)["0.weight"] == 0
    netfold.compress(net, {"compression": {"algorithm": "weight_compression"}}, [x])
    assert masked.any()
    assert not netfold.strip(net)["0.weight"][masked].any()


def with_nan(tensor):
    tensor.detach().view(-1)[5] = torch.nan
    return tensor


@pytest.mark.parametrize(
    ("keys", "data", "message"),
    [
        ({"method": "awq"}, None, "needs calibration data"),
        ({}, [], "empty"),
        ({}, [with_nan(torch.ones(2, 80))], "NaN"),
        ({}, [torch.full((2, 80), 1e30)], r"Linear\[0\]/linear_0 has inputs that are not finite"),
        ({"num_samples": 4}, None, "num_samples is only for"),
        ({"bits": 5}, None, "must be 8, 4 or 3"),
        ({"group_size": 0}, None, "must be positive"),
        ({"target_scopes": "1"}, None, "finds no linear layer"),
        ({"scope_overrides": {"7": {"bits": 8}}}, None, "matches nothing"),
    ],
)
def test_bad_input_changes_nothing(keys, data, message):
    net = netfold.wrap(mlp(), torch.randn(2, 80))
    with pytest.raises(netfold.Error, match=message):
        netfold.compress(net, {"compression": {"algorithm": "weight_compression", **keys}}, data)
    assert len(net.hooks) == 0


def test_refusals():
    x, model = torch.randn(2, 80), mlp()
    net, _ = packed(model, x)
    section = {"algorithm": "weight_compression"}
    with pytest.raises(netfold.Error, match="packed already"):
        netfold.compress(net, {"compression": section})
    with pytest.raises(netfold.Error, match="packed already"):
        netfold.compress(net, {"compression": {"algorithm": "quantization"}}, [x])
    with pytest.raises(netfold.Error, match="Shrink first"):
        netfold.shrink(net)
    with pytest.raises(netfold.Error, match="quantized or packed already"):
        both = {"compression": [section, {"algorithm": "quantization"}]}
        netfold.compress(netfold.wrap(model, x), both, [x])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        net(torch.randn(2, 1))
    with_nan(model[2].weight)
    with pytest.raises(netfold.Error, match=r'"2.weight" has values that are not finite'):
        packed(model, x)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gpt2", {"group_size": 32}),
        ("llama", {"bits": 3, "group_size": 7, "method": "nearest"}),
        ("llama", {"bits": 8, "group_size": 32, "mode": "asymmetric"}),
        ("gpt2", {"scope_overrides": {"lm_head": {"bits": 4}}}),
    ],
)
@torch.no_grad()
def test_deployment(name, keys, tmp_path):
    x, other, path = tokens(2, 5), tokens(3, 8), tmp_path / "model.onnx"
    net, _ = packed(language_model(name, use_cache=False), x, [x], **keys)
    expected = stripped(net)(other).logits
    net.release_float_weights()
    assert snr(export(net, x, path, sequence_axis=1)(other)[0], expected) > 90
    graph = onnx.load(path).graph
    types = {each.name: each.data_type for each in graph.initializer}
    blocked = {
        types.get(node.input[0])
        for node in graph.node
        if any(each.name == "block_size" for each in node.attribute)
    }
    assert (onnx.TensorProto.INT8 if keys.get("bits") == 8 else onnx.TensorProto.INT4) in blocked
    floats = [each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT]
    assert max(len(each.raw_data) for each in floats) < 40 * 48 * 4
    netfold.freeze(net, x, sequence_axis=1).save(tmp_path / "program")
    assert snr(netfold.load_program(tmp_path / "program")(other)["logits"], expected) > 90


def test_the_later_opset_keeps_other_operators(tmp_path):
    x = torch.randn(3, 64)
    model = Spelled(lambda m, x: F.glu(F.linear(x, m.weight)).amax(1) + F.rms_norm(x, [64]).mean(1))
    net, _ = packed(model, x)
    assert snr(export(net, x, tmp_path / "model.onnx")(x)[0], stripped(net)(x)) > 90
