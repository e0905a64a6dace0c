"""What the wide benchmark times for one model through Python and TorchScript."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from quantizers import Method, load_nncf
from runtimes import in_onnx_runtime, in_openvino
from timing import Job
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from workloads import Workload

import netfold


@dataclass(frozen=True)
class Row:
    work: str
    plain: Job
    ours: Job
    peers: dict[str, Job] = field(default_factory=dict)
    interface: str = "Python"
    # "often": the sides alternate after warming up. "once": each runs a single time, and must not
    # need warming up. "in bursts": see burst_medians.
    timed: str = "often"


def count_flops(model: nn.Module, x: torch.Tensor) -> None:
    with FlopCounterMode(display=False):
        model(x)


def tracing_rows(workload: Workload, peers: bool) -> Iterator[Row]:
    model, x = workload.make().eval(), workload.inputs(1)
    # With a copy for each side, all read their weights from equally cold memory.
    plain = copy.deepcopy(model)
    forward = functools.partial(plain, x)
    net = netfold.wrap(model, x)
    # Each side has one hook, because NNCF does not trace a model that has none.
    (output,) = (node for node in net.graph if node.metatype == "output")
    point = netfold.InsertionPoint.operator_pre(output.address)
    net.register_insertion_command(netfold.InsertionCommand(point, nn.Identity()))
    net.commit()
    traced, graph, counter = {}, {}, {}
    if peers:
        nncf = load_nncf().torch
        peer = nncf.wrap_model(copy.deepcopy(model), x, trace_parameters=True)
        nncf.function_hook.wrapper.register_pre_function_hook(
            peer.model, "output", 0, nn.Identity()
        )
        traced["NNCF"], graph["NNCF"] = functools.partial(peer.model, x), peer.build_graph
        counter["flop_counter"] = functools.partial(count_flops, copy.deepcopy(model), x)
    yield Row("traced forward", forward, lambda: net(x), traced)

    one_mode = functools.partial(netfold.wrap, model, x, record_training=False)
    yield Row("graph, one mode", forward, one_mode, graph)
    yield Row("cost", forward, lambda: one_mode().cost(), counter)

    def both_modes() -> None:
        plain.train()(x)
        plain.eval()(x)

    yield Row("wrap", both_modes, lambda: netfold.wrap(model, x))

    sparse = one_mode()
    halved = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}
    netfold.compress(sparse, {"compression": halved})
    yield Row("masked forward", forward, lambda: sparse(x))


def script_rows(workload: Workload, quantize: Method) -> Iterator[Row]:
    model, data = workload.make().eval(), calibration_data(workload)
    x = data[0][0]
    # torch.jit.script cannot compile the transformers library.
    script = (
        torch.jit._trace.trace(model, x)
        if workload.transformer
        else torch.jit._script.script(model)
    )
    row = functools.partial(Row, interface="TorchScript")
    net = netfold.wrap(script, x)
    # The interpreter profiles its first runs and then optimizes.
    for _ in range(3):
        script(x)
    yield row("traced forward", lambda: script(x), lambda: net(x))
    rounded = quantize(script, data[:4], workload.transformer).model
    yield row("simulated forward", lambda: script(x), lambda: rounded(x))


def calibration_data(workload: Workload) -> list[tuple[torch.Tensor]]:
    return [(workload.inputs(1),) for _ in range(workload.samples)]


def training_step(model: nn.Module, batch: torch.Tensor) -> Job:
    trained = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=1e-5, momentum=0.9)

    def step() -> None:
        with torch.enable_grad():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    return step


def int8_rows(workload: Workload, methods: dict[str, Method], folder: Path) -> Iterator[Row]:
    model, data = workload.make().eval(), calibration_data(workload)
    x = data[0][0]
    quantized: dict[str, Any] = {}
    # NNCF changes the model that it is given, so each run takes a copy that was made beforehand.
    copies = [copy.deepcopy(model) for _ in range(2 * len(methods))]

    def quantize(name: str, samples: int | None = None) -> None:
        quantized[name] = methods[name](copies.pop(), data[:samples], workload.transformer).model

    def forwards() -> None:
        for sample in data:
            model(*sample)

    def sides(jobs: dict[str, Any]) -> tuple[Job, dict[str, Job]]:
        return jobs.pop("netfold"), jobs

    model(x)
    for name in methods:
        try:
            quantize(name, 2)
        except ValueError as error:
            # torchao refuses torchvision's ResNets, whose blocks call one ReLU module twice.
            print(f"{name} fails on this model: {error}")
    jobs = {name: functools.partial(quantize, name) for name in quantized}
    yield Row("calibration", forwards, *sides(jobs), timed="once")

    jobs = {name: functools.partial(each, x) for name, each in quantized.items()}
    yield Row("simulated forward", lambda: model(x), *sides(jobs))

    if not workload.recurrent:
        file, net = folder / "int8.onnx", quantized["netfold"]
        program = netfold.freeze(net, x)
        netfold.export_onnx(net, x, file)
        runs = {"ONNX Runtime": in_onnx_runtime(file), **in_openvino(file, (x,))}
        peers = {name: functools.partial(run, x) for name, run in runs.items()}
        yield Row("frozen forward", lambda: model(x), lambda: program(x), peers, timed="in bursts")

    # torchao's post-training result does not train.
    quantized.pop("torchao", None)
    batch = workload.inputs(8)
    jobs = {name: training_step(each, batch) for name, each in quantized.items()}
    yield Row("training step", training_step(model, batch), *sides(jobs))


def pruning_rows(workload: Workload, peers: bool) -> Iterator[Row]:
    from pruning_sweep import CONFIG, prune_with_peer

    model, x = workload.make().eval(), workload.inputs(1)
    copies = [copy.deepcopy(model) for _ in range(2 * peers)]
    width = model(x).shape[-1 if workload.transformer else 1]

    def ours() -> None:
        net = netfold.wrap(model, x, record_training=False)
        netfold.compress(net, CONFIG)
        netfold.shrink(net)

    def peer() -> None:
        with torch.enable_grad():
            prune_with_peer(copies.pop(), x, lambda m, x: m(x), {width}, workload.transformer)

    others = {"Torch-Pruning": peer} if peers else {}
    for job in (ours, *others.values()):
        job()
    yield Row("prune and shrink", lambda: model(x), ours, others, timed="once")
