"""Language models with packed weights: perplexity and time beside NNCF, `generate`, and memory.

The data folder holds WikiText-2's wiki.valid.raw, for calibration, and wiki.test.raw.
"""

import argparse
import copy
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import status_megabytes
from torch import nn

import netfold

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
# "all" also packs the embeddings and the output layer, which the others leave in float.
RECIPES = ["nearest", "awq", "gptq", "gptq-all", "nncf-awq", "nncf-awq-scale_estimation"]
PARTS = ["accuracy", "generate", "memory"]


def load(name: str) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.config.use_cache = False
    return model.eval()


def windows(name: str, file: Path, count: int, length: int) -> list[torch.Tensor]:
    """Batches of one window each, spread evenly over the text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(file.read_text(), return_tensors="pt").input_ids
    step = (tokens.shape[1] - length) // count
    return [tokens[:, i * step : i * step + length].clone() for i in range(count)]


def with_netfold(model: Any, recipe: str, data: list[torch.Tensor], **keys: Any) -> nn.Module:
    method, _, everything = recipe.partition("-")
    tables = [path for path, each in model.named_modules() if isinstance(each, nn.Embedding)]
    section = {"algorithm": "weight_compression", "method": method, **keys}
    section |= {} if everything else {"ignored_scopes": [*tables, "lm_head"]}
    section |= {} if method == "nearest" else {"num_samples": len(data)}
    net = netfold.wrap(model, data[0][:, :8], record_training=False)
    netfold.compress(net, {"compression": section}, data)
    return net


def with_nncf(model: Any, recipe: str, data: list[torch.Tensor]) -> nn.Module:
    import nncf

    # NNCF has no short last group. It gives such layers smaller groups, and so more scales.
    adjust = nncf.AdvancedCompressionParameters(
        group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST
    )
    compressed: nn.Module = nncf.compress_weights(
        model,
        mode=nncf.CompressWeightsMode.INT4_ASYM,
        group_size=128,
        backup_mode=nncf.BackupMode.NONE,
        dataset=nncf.Dataset(data),
        subset_size=len(data),
        advanced_parameters=adjust,
        **dict.fromkeys(recipe.split("-")[1:], True),
    )
    return compressed


def with_linear_layers(model: Any) -> Any:
    """A copy in which GPT-2's transposed layers are nn.Linear."""
    model = copy.deepcopy(model)
    for path, layer in list(model.named_modules()):
        if isinstance(layer, transformers.pytorch_utils.Conv1D):
            linear = nn.Linear(layer.nx, layer.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(path, linear)
    return model


def losses(model: nn.Module, test: list[torch.Tensor]) -> torch.Tensor:
    """The mean loss of each window."""
    loss = nn.functional.cross_entropy
    return torch.stack([loss(model(x).logits[0, :-1], x[0, 1:]) for x in test]).double()


def timed(work: Callable[..., Any], *args: Any) -> tuple[Any, float, float]:
    """The result, and the seconds on the clock and of the processor."""
    start, used = time.perf_counter(), time.process_time()
    return work(*args), time.perf_counter() - start, time.process_time() - used


def accuracy(name: str, args: argparse.Namespace) -> None:
    model = load(name)
    data = windows(name, args.data / "wiki.valid.raw", args.calibration, args.length)
    test = windows(name, args.data / "wiki.test.raw", args.test, args.length)
    base = losses(model, test)
    plain = math.exp(base.mean())
    print(f"{'Recipe':26} {'Perplexity':>10} {'Rise':>7} {'±':>5} {'Seconds':>8} {'Of CPU':>7}")
    print(f"{'float':26} {plain:10.3f}", flush=True)
    for recipe in args.recipes:
        if recipe.startswith("nncf"):
            net, seconds, used = timed(with_nncf, with_linear_layers(model), recipe, data)
        else:
            net, seconds, used = timed(with_netfold, model, recipe, data)
        own = losses(net, test)
        score = math.exp(own.mean())
        error = score * (own - base).std() / len(test) ** 0.5
        row = f"{score:10.3f} {score - plain:7.3f} {error:5.2f} {seconds:8.1f} {used:7.1f}"
        print(f"{recipe:26} {row}", flush=True)


def generate(name: str, args: argparse.Namespace) -> None:
    model = load(name)
    (text,) = windows(name, args.data / "wiki.test.raw", 1, 512)
    sides = {"float": model}
    sides |= {
        f"{bits} bits": with_netfold(model, "nearest-all", [text], bits=bits) for bits in (8, 4)
    }
    count = 48
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    works = [
        lambda net: net.generate(text[:, :16], use_cache=True, pad_token_id=0, **options),
        lambda net: net(text[:, :128], logits_to_keep=1),
        lambda net: net(text, logits_to_keep=1),
    ]
    times: dict[str, list[list[float]]] = {side: [] for side in sides}
    for _ in range(4):  # The first round warms up.
        for side, net in sides.items():
            times[side].append([timed(work, net)[1] for work in works])
    print(f"{'Weights':8} {'MB':>5} {'Tokens/s':>9} {'ms for 128 tokens':>18} {'for 512':>8}")
    for side, net in sides.items():
        steps, short, long = map(statistics.median, zip(*times[side][1:], strict=True))
        size = (netfold.wrap(net, text[:, :8]) if net is model else net).cost().stored_bytes / 1e6
        print(f"{side:8} {size:5.0f} {count / steps:9.1f} {short * 1e3:18.0f} {long * 1e3:8.0f}")


def peak_megabytes(name: str, args: argparse.Namespace, count: int) -> tuple[float, float]:
    """The process's peak with the model alone, and after GPTQ. Two layers stand for all."""
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    data = windows(name, args.data / "wiki.valid.raw", count, 256)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, num_hidden_layers=2, use_cache=False
    )
    model(data[0])
    before = status_megabytes("VmHWM")
    with_netfold(model, "gptq-all", data, cache={"memory_mb": 16})
    return before, status_megabytes("VmHWM")


def memory(name: str, args: argparse.Namespace) -> None:
    print(f"{'Tokens':>7} {'MB with the model':>18} {'Peak MB':>8}")
    # Each figure needs a process of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for count in (20, 200):
            before, peak = pool.apply(peak_megabytes, (name, args, count))
            print(f"{count * 256:7} {before:18.0f} {peak:8.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--recipes", nargs="+", default=RECIPES)
    parser.add_argument("--calibration", type=int, default=16, help="windows")
    parser.add_argument("--test", type=int, default=32, help="windows")
    parser.add_argument("--length", type=int, default=512, help="tokens in a window")
    args = parser.parse_args()
    if args.data is None:
        print("Give the folder with WikiText-2 to measure weight compression.")
        return
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    for name in args.models:
        print(name)
        for part in args.parts:
            {"accuracy": accuracy, "generate": generate, "memory": memory}[part](name, args)


if __name__ == "__main__":
    main()
