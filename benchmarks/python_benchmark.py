"""Times netfold beside NNCF and torchao from Python, as multiples of the plain model's time.

The sides alternate, and each figure is a median. Weights are random, and batches hold 1 sample (8
in training). The rows:

  traced forward      A forward through the wrapped model. Each side has one identity hook, on the
                      output, because NNCF does not trace a model that has none.
  masked forward      A forward with half of the weights masked by magnitude.
  graph, one mode     netfold: all of `wrap` with `record_training=False`. NNCF: `build_graph`.
  wrap, both modes    All of `wrap`, against a plain eval forward plus a plain train forward.
  scripted forward    A wrapped TorchScript module, against that module.
  INT8, 100 samples   From the plain model to the quantized one, against 100 plain forwards. Each
                      side has its default recipe.
  simulated forward   A forward through the quantized model.
  training step       Forward, backward and SGD with momentum on the quantized model. torchao's
                      post-training result does not train.

--int8 gives the last three in place of the others. NNCF compiles its kernels on first use.
"""

import argparse
import copy
import functools
import gc
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from quantizers import Method, installed_methods, load_nncf
from torch import nn

import netfold

Job = Callable[[], object]
SAMPLES = 100
FEWEST_ROUNDS = 5


class Loop(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.a = nn.Linear(64, 64)
        self.b = nn.Linear(64, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = torch.zeros_like(x[0])
        for t in range(x.size(0)):
            h = torch.tanh(self.a(x[t]) + self.b(h))
        return h


class DistilBert(nn.Module):
    def __init__(self) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        super().__init__()
        self.body = transformers.DistilBertModel(transformers.DistilBertConfig())

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.body(tokens).last_hidden_state


def vision_model(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name)  # type: ignore[no-any-return]


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224)


@dataclass(frozen=True)
class Workload:
    make: Callable[[], nn.Module]
    inputs: Callable[[int], torch.Tensor]
    # torch.jit.script cannot compile the transformers library, so it is traced.
    scriptable: bool = True
    transformer: bool = False


WORKLOADS = {
    "Loop": Workload(Loop, lambda batch: torch.randn(100, batch, 64)),
    "ResNet-18": Workload(lambda: vision_model("resnet18"), images),
    "MobileNetV2": Workload(lambda: vision_model("mobilenet_v2"), images),
    "DistilBERT": Workload(
        DistilBert,
        lambda batch: torch.randint(1000, (batch, 64)),
        scriptable=False,
        transformer=True,
    ),
    # Held out: do not tune on it.
    "RegNetY-400MF": Workload(lambda: vision_model("regnet_y_400mf"), images),
}


@dataclass(frozen=True)
class Row:
    work: str
    plain: Job
    ours: Job
    peers: tuple[Job, ...] = ()
    warm_ups: int = 1
    # Unset: as many as the time allows.
    rounds: int | None = None


def medians(row: Row, budget: float, clock: Callable[[], float]) -> list[float]:
    jobs = [row.plain, row.ours, *row.peers]
    for job in jobs * row.warm_ups:
        job()
    # The libraries' own objects would make each full collection cost as much as a forward.
    gc.collect()
    gc.freeze()
    times: list[list[float]] = [[] for _ in jobs]
    end = time.perf_counter() + budget
    # The order changes, so that no side always inherits the caches of the same other.
    for done, order in enumerate(itertools.cycle(itertools.permutations(range(len(jobs))))):
        if done == row.rounds or (done >= FEWEST_ROUNDS and time.perf_counter() > end):
            break
        for side in order:
            start = clock()
            jobs[side]()
            times[side].append(clock() - start)
    gc.unfreeze()
    return [statistics.median(side) for side in times]


def tracing_rows(workload: Workload, nncf: Any) -> Iterator[Row]:
    model, x = workload.make().eval(), workload.inputs(1)
    net = netfold.wrap(model, x)
    peer = nncf and nncf.torch.wrap_model(copy.deepcopy(model), x, trace_parameters=True)
    (output,) = (node for node in net.graph if node.metatype == "output")
    point = netfold.InsertionPoint.operator_pre(output.address)
    net.register_insertion_command(netfold.InsertionCommand(point, nn.Identity()))
    net.commit()
    if nncf:
        hooks = nncf.torch.function_hook.wrapper
        hooks.register_pre_function_hook(peer.model, "output", 0, nn.Identity())
    # With a copy for each side, all three read their weights from equally cold memory.
    plain = copy.deepcopy(model)
    peers = (lambda: peer.model(x),) if peer else ()
    yield Row("traced forward", lambda: plain(x), lambda: net(x), peers)

    sparse = netfold.wrap(model, x)
    halved = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}
    netfold.compress(sparse, {"compression": halved})
    yield Row("masked forward", lambda: plain(x), lambda: sparse(x))

    yield Row(
        "graph, one mode",
        lambda: plain(x),
        lambda: netfold.wrap(model, x, record_training=False),
        (peer.build_graph,) if peer else (),
    )

    def both_modes() -> None:
        plain.train()(x)
        plain.eval()(x)

    yield Row("wrap, both modes", both_modes, lambda: netfold.wrap(model, x))

    script = torch.jit.script(model) if workload.scriptable else torch.jit.trace(model, x)
    scripted = netfold.wrap(script, x)
    # The interpreter profiles its first runs and then optimizes.
    yield Row("scripted forward", lambda: script(x), lambda: scripted(x), warm_ups=3)


def training_step(model: nn.Module, batch: torch.Tensor) -> Job:
    trained = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=1e-5, momentum=0.9)

    def step() -> None:
        with torch.enable_grad():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    return step


def int8_rows(workload: Workload, methods: dict[str, Method], rounds: int) -> Iterator[Row]:
    model, data = workload.make().eval(), [(workload.inputs(1),) for _ in range(SAMPLES)]
    x = data[0][0]
    quantized: dict[str, nn.Module] = {}
    # NNCF changes the model that it is given, so each round takes a copy that was made beforehand.
    copies = [copy.deepcopy(model) for _ in range((rounds + 1) * len(methods))]

    def quantize(name: str, samples: int = SAMPLES) -> None:
        quantized[name] = methods[name](copies.pop(), data[:samples], workload.transformer).model

    def hundred() -> None:
        for sample in data:
            model(*sample)

    model(x)
    for name in methods:
        try:
            quantize(name, 2)
        except ValueError as error:
            # torchao refuses torchvision's ResNets, whose blocks call one ReLU module twice.
            print(f"{name} fails on this model: {error}")
    ours, *peers = (functools.partial(quantize, name) for name in quantized)
    yield Row(f"INT8, {SAMPLES} samples", hundred, ours, tuple(peers), warm_ups=0, rounds=rounds)

    ours, *peers = (functools.partial(each, x) for each in quantized.values())
    yield Row("simulated forward", lambda: model(x), ours, tuple(peers))

    batch = workload.inputs(8)
    quantized.pop("torchao", None)
    plain, ours, *peers = (training_step(each, batch) for each in (model, *quantized.values()))
    yield Row("training step", plain, ours, tuple(peers))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filter", nargs="?", default="", help="part of a model's name")
    parser.add_argument("--int8", action="store_true", help="the INT8 rows, which take minutes")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--rounds", type=int, default=3, help="of quantizing on 100 samples")
    parser.add_argument("--seconds", type=float, default=2, help="the least time for each row")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: one thread, and its CPU time"
    )
    args = parser.parse_args()
    clock = time.thread_time if args.cpu_time else time.perf_counter
    if args.cpu_time:
        torch.set_num_threads(1)
    names = [name for name in WORKLOADS if args.filter.lower() in name.lower()]
    if not names:
        print(f"No model's name contains {args.filter!r}. The models: {', '.join(WORKLOADS)}")
        return
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    methods = installed_methods()
    if args.alone:
        methods = {"netfold": methods["netfold"]}
    nncf = load_nncf() if "NNCF" in methods else None
    peer = f", NNCF {nncf.__version__}" if nncf else ""
    timing = "CPU time of one thread" if args.cpu_time else f"threads: {torch.get_num_threads()}"
    print(f"torch {torch.__version__}{peer}; {timing}")
    print(f"{'Model':14} {'Work':18} {'Plain ms':>10}", *(f"{name:>8}" for name in methods))
    for name in names:
        torch.manual_seed(0)
        workload = WORKLOADS[name]
        with torch.no_grad():
            int8 = int8_rows(workload, methods, args.rounds)
            for row in int8 if args.int8 else tracing_rows(workload, nncf):
                plain, *others = medians(row, args.seconds, clock)
                ratios = " ".join(f"{each / plain:8.2f}" for each in others)
                print(f"{name:14} {row.work:18} {1e3 * plain:10.2f} {ratios}", flush=True)


if __name__ == "__main__":
    main()
