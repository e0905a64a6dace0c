"""The manual's examples run, its links lead somewhere, and its schema agrees with the parser."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import torch

import netfold

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCHEMA = json.loads((ROOT / "docs/config.schema.json").read_text())


def blocks(page, language):
    """Each block's code, with the number of lines that come before it."""
    text = page.read_text()
    for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield match[1], text.count("\n", 0, match.start(1))


def each_page(language=None):
    pages = [page for page in PAGES if language is None or any(blocks(page, language))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page("python")
def test_python_examples_run(page, tmp_path):
    # The script has the page's line numbers. Its own process keeps what it registers to itself.
    source = ""
    for code, line in blocks(page, "python"):
        source += "\n" * (line - source.count("\n")) + code
    script = tmp_path / "page.py"
    script.write_text(source)
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def unindented(text):
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())


@each_page("cpp")
def test_cpp_examples_are_compiled(page):
    files = [*ROOT.glob("examples/**/*.cc"), *ROOT.glob("examples/**/*.h")]
    sources = [unindented(file.read_text()) for file in files]
    for code, line in blocks(page, "cpp"):
        assert any(unindented(code) in source for source in sources), f"{page.name}:{line}"


@each_page()
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def quantization(**keys):
    return {"compression": {"algorithm": "quantization", **keys}}


def sparsity(**params):
    return {"compression": [{"algorithm": "magnitude_sparsity", "params": params}]}


def pruning(**params):
    return {"compression": {"algorithm": "filter_pruning", "params": params}}


def only(algorithm, **keys):
    return {"compression": {"algorithm": algorithm, **keys}}


ADAPTED = {"batchnorm_adaptation": {"num_bn_adaptation_samples": 8}}
STEPS = {"multistep_steps": [1, 3], "multistep_sparsity_levels": [0.1, 0.2, 0.3]}
PRECISION = {"bits": 2, "mode": "asymmetric", "per_channel": True, "signed": False}
ACCEPTED = [
    {},
    {"epochs": 3, "compression": [], "target_device": "CPU", "scopes_without_shape_matching": "0"},
    {"input_info": {"sample_size": [1, 4]}, "ignored_scopes": "0", "target_scopes": ["0", "1"]},
    {"input_info": [{"sample_size": 1, "type": "long", "filler": "zeros", "keyword": "ids"}]},
    quantization(),
    quantization(preset="performance", quantize_inputs=False, quantize_outputs=True),
    quantization(weights={**PRECISION, "ignored_scopes": ["0"]}, activations=PRECISION),
    quantization(scope_overrides={"weights": {"0": PRECISION}, "activations": {"1": {"bits": 4}}}),
    quantization(overflow_fix="first_layer_only", target_scopes="1"),
    quantization(initializer={"range": {"num_init_samples": 1, "type": "threesigma"}}),
    quantization(initializer={"range": {"type": "percentile", "params": {"max_percentile": 99}}}),
    quantization(initializer={"batchnorm_adaptation": {"num_bn_adaptation_samples": 2}}),
    quantization(bias_correction=False, smooth_quant=True),
    quantization(smooth_quant={"alpha": 0.5}),
    quantization(reconstruction=False, bias_correction=True),
    quantization(reconstruction={"iterations": 2, "batch_size": 1, "num_samples": 4, "seed": 3}),
    quantization(
        reconstruction={"iterations": 1, "drop_probability": 0, "cache": {"memory_mb": 0}}
    ),
    quantization(accuracy_aware={"max_bytes": 1000, "bits": [6, 8], "allow_float": False}),
    quantization(accuracy_aware={"max_bit_operations": 1e6, "bits": 8, "num_samples": 2}),
    only("weight_compression", bits=3, group_size=-1, mode="symmetric", damping=0.1),
    only("weight_compression", method="awq", num_samples=2, cache={"memory_mb": 0}),
    only("weight_compression", method="nearest", scope_overrides={"0": {"bits": 8}}),
    {"compression": {"algorithm": "filter_pruning", "pruning_init": 0.1}},
    pruning(pruning_target=0.25, schedule="exponential", pruning_steps=3, num_init_steps=1),
    pruning(pruning_flops_target=0.2, filter_importance="taylor", all_weights=True),
    pruning(schedule="baseline", prune_first_conv=True, prune_downsample_convs=True),
    {"compression": {"algorithm": "magnitude_sparsity", "sparsity_init": 0.3}},
    sparsity(power=3, concave=False, sparsity_target=0.9, sparsity_target_epoch=0),
    sparsity(schedule="exponential", update_per_optimizer_step=True, steps_per_epoch=10),
    sparsity(schedule="multistep", sparsity_freeze_epoch=5, **STEPS),
    sparsity(weight_importance="abs", sparsity_level_setting_mode="local"),
    sparsity(pattern="2:4"),
    only("rb_sparsity", initializer=ADAPTED, params={"schedule": "adaptive", "patience": 3}),
    only("rb_sparsity", sparsity_init=0.1, params={"schedule": "polynomial", "power": 2}),
    only("const_sparsity", initializer=ADAPTED, ignored_scopes="0"),
    only("knowledge_distillation", type="softmax", scale=2, temperature=4),
]
REFUSED = [
    {"compression": {}},
    {"compression": "quantization"},
    {"compression": {"algorithm": "quantisation"}},
    {"target_device": "NPU"},
    {"ignored_scopes": [1]},
    {"ignored_scopes": ""},
    {"input_info": {"type": "float"}},
    {"input_info": {"sample_size": [0]}},
    quantization(bits=8),
    quantization(preset="fast"),
    quantization(smooth_quant=0.5),
    quantization(smooth_quant={"alpha": 2}),
    quantization(reconstruction=1),
    quantization(reconstruction={"iterations": 0}),
    quantization(reconstruction={"drop_probability": 1}),
    quantization(reconstruction={"cache": {"memory": 5}}),
    quantization(reconstruction=True, bias_correction=True),
    quantization(accuracy_aware={}),
    quantization(accuracy_aware={"max_bytes": 1, "max_bit_operations": 1}),
    quantization(accuracy_aware={"max_bytes": 1, "margin": 0.1}),
    quantization(accuracy_aware={"max_bytes": 1, "bits": [16]}),
    quantization(weights={"bits": 9}),
    quantization(activations={"bits": 1}),
    quantization(activations={"per_channel": "yes"}),
    quantization(scope_overrides={"0": PRECISION}),
    quantization(scope_overrides={"weights": {"0": {"ignored_scopes": "0"}}}),
    quantization(initializer={"range": {"num_init_samples": 0}}),
    only("weight_compression", bits=2),
    only("weight_compression", group_size=0),
    only("weight_compression", method="nearest", num_samples=2),
    only("weight_compression", method="awq", damping=0.1),
    only("weight_compression", scope_overrides={"0": {"method": "awq"}}),
    pruning(pruning_target=1),
    pruning(pruning_target=0.2, pruning_flops_target=0.2),
    pruning(schedule="baseline", pruning_steps=3),
    pruning(filter_importance="L3"),
    sparsity(sparsity_target=1),
    sparsity(power=0),
    sparsity(schedule="exponential", power=2),
    sparsity(schedule="multistep"),
    sparsity(schedule="multistep", sparsity_target_epoch=3, **STEPS),
    sparsity(**STEPS),
    sparsity(update_per_optimizer_step=True),
    sparsity(pattern="1:4"),
    sparsity(schedule="adaptive"),
    only("rb_sparsity", params={"power": 2}),
    only("rb_sparsity", params={"patience": 2}),
    only("rb_sparsity", params={"pattern": "2:4"}),
    only("rb_sparsity", params={"schedule": "adaptive", "sparsity_target_epoch": 3}),
    only("const_sparsity", sparsity_init=0.1),
    only("const_sparsity", initializer={"range": {}}),
    only("const_sparsity", initializer={"batchnorm_adaptation": {"samples": 8}}),
    only("knowledge_distillation"),
    only("knowledge_distillation", type="mse", temperature=2),
    only("knowledge_distillation", type="mse", ignored_scopes="0"),
    only("binarization"),
]


def compress(config):
    x = torch.randn(2, 4)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    netfold.compress(netfold.wrap(model, x), config, [x])


@pytest.mark.parametrize("config", ACCEPTED, ids=json.dumps)
def test_schema_and_parser_accept(config):
    jsonschema.validate(config, SCHEMA)
    compress(config)


@pytest.mark.parametrize("config", REFUSED, ids=json.dumps)
def test_schema_and_parser_refuse(config):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, SCHEMA)
    with pytest.raises(netfold.Error):
        compress(config)
