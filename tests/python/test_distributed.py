"""Two Gloo ranks on loopback, against one process that reads all their batches."""

import datetime
import itertools
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import Net, algorithm, assert_same, small_cnn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import netfold

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["netfold", "pytest", "torch._dynamo"])


def run_rank(folder, rank, job, args):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, 2, rank)
    torch.save(job(rank, *args), f"{folder}/{rank}")
    dist.destroy_process_group()


def on_ranks(job, *args):
    """What `job(rank, *args)` returns on each rank, or None for one that died."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [PROCESSES.Process(target=run_rank, args=(folder, r, job, args)) for r in (0, 1)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
        hung = [process for process in ranks if process.is_alive()]
        for process in hung:
            process.kill()
        assert not hung
        files = [Path(folder, str(rank)) for rank in (0, 1)]
        return [torch.load(file) if file.exists() else None for file in files]


def batches(shape, *sizes, scale=1):
    return [torch.randn(size, *shape) * scale for size in sizes]


def cnn(first=(4, 4, 3), second=(2, 5)):
    shards = [batches((3, 6, 6), *first), batches((3, 6, 6), *second, scale=3)]
    return small_cnn(), torch.randn(2, 3, 6, 6), shards


def empty_first_shard():
    return cnn(first=())


def no_second_shard():
    model, example, shards = cnn()
    return model, example, [shards[0], None]


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    layer.norm1.weight.data[3] = 40
    shards = [batches((5, 16), 3, 1, 4), batches((7, 16), 1, 2)]
    return layer, torch.randn(2, 5, 16), shards


def branches():
    """Each rank meets a branch of its own, in arguments that are nested."""

    def body(m, inputs, way):
        x = m.stem(inputs["x"][0])
        return m.head(m.ways[way](x).relu())

    ways = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)) for _ in range(3))
    model = Net(body, stem=nn.Linear(4, 8), ways=ways, head=nn.Linear(8, 2))

    def example(way):
        return {"inputs": {"x": [torch.randn(6, 4)]}, "way": way}

    return model, example(0), [[example(0), example(2)], [example(1), example(1), example(0)]]


def experts():
    """One node reads slices of a stacked weight, and each rank reaches other ones."""
    model = Net(lambda m, x, i: x @ m.w[i], w=nn.Parameter(torch.randn(3, 4, 4)))
    model.w.data[2] *= 10
    x = torch.randn(5, 4)
    return model, (x, 0), [[(x, 0), (x, 1)], [(x, 2), (x, 1)]]


def start(case):
    torch.manual_seed(0)
    model, example, shards = case()
    return netfold.wrap(model.eval(), example), shards


def compress(net, algorithms, shard):
    return netfold.compress(net, {"compression": algorithms}, shard, process_group=dist.group.WORLD)


def outcome(net):
    return {
        "nodes": [(node.address, node.inputs) for node in net.graph.nodes],
        "hooks": [(str(hook.point), hook.name) for hook in net.hooks],
        "state": dict(net.state_dict()),
    }


def compress_shard(rank, case, algorithms):
    net, shards = start(case)
    compress(net, algorithms, shards[rank])
    return outcome(net)


def ranged(**keys):
    return algorithm("quantization", initializer={"range": keys})


INT8 = algorithm("quantization")
INT4 = algorithm("quantization", weights={"bits": 4})
ADAPTED = {"batchnorm_adaptation": {}}
TAYLOR = {"filter_importance": "taylor", "prune_first_conv": True, "all_weights": True}
CASES = {
    "default": (cnn, [INT8]),
    "empty shard": (empty_first_shard, [INT8]),
    "no data on one rank": (no_second_shard, [INT8]),
    "count ends within a round": (cnn, [ranged(type="min_max", num_init_samples=7)]),
    "mean_min_max": (cnn, [ranged(type="mean_min_max")]),
    "percentile": (cnn, [ranged(type="percentile")]),
    "mean_percentile": (cnn, [ranged(type="mean_percentile")]),
    "threesigma": (cnn, [ranged(type="threesigma")]),
    "per channel": (cnn, [{**ranged(type="mse"), "activations": {"per_channel": True}}]),
    "smoothing": (transformer, [INT8]),
    "new paths": (branches, [INT8]),
    "slices of a weight": (experts, [INT8]),
    "adaptation": (cnn, [algorithm("magnitude_sparsity", sparsity_init=0.5, initializer=ADAPTED)]),
    "adaptation on new paths": (branches, [algorithm("const_sparsity", initializer=ADAPTED)]),
    "taylor": (cnn, [algorithm("filter_pruning", TAYLOR), INT8]),
    "reconstruction": (cnn, [{**INT4, "reconstruction": {"iterations": 8, "batch_size": 4}}]),
    "awq": (transformer, [algorithm("weight_compression", bits=4, group_size=8, method="awq")]),
    "gptq": (transformer, [algorithm("weight_compression", bits=4, group_size=8, method="gptq")]),
    "a budget": (empty_first_shard, [{**INT4, "accuracy_aware": {"max_bytes": 1000}}]),
}


@pytest.mark.parametrize("name", CASES)
def test_ranks_get_what_one_process_would(name):
    case, algorithms = CASES[name]
    net, shards = start(case)
    rounds = itertools.zip_longest(*(shard or [] for shard in shards))
    whole = [batch for batches in rounds for batch in batches if batch is not None]
    netfold.compress(net, {"compression": algorithms}, whole)
    expected = outcome(net)

    first, second = on_ranks(compress_shard, case, algorithms)
    for key in ("nodes", "hooks"):
        assert first[key] == second[key] == expected[key]
    assert_same(first["state"], second["state"])
    # The ranks add their sums in another order.
    torch.testing.assert_close(first["state"], expected["state"], rtol=1e-6, atol=1e-9)


def choose_precisions(rank):
    net, shards = start(cnn)
    x = shards[rank][0]
    expected = net(x).detach()

    def metric(net):
        return rank - (net(x) - expected).abs().mean()

    config = {"compression": {**INT4, "accuracy_aware": {"max_drop": 0.02}}}
    controller = netfold.compress(
        net, config, shards[rank], metric=metric, process_group=dist.group.WORLD
    )
    return outcome(net), controller.statistics()["quantization"].values, metric(net).item()


def test_precisions_follow_the_mean_of_the_ranks_metrics():
    first, second = on_ranks(choose_precisions)
    assert first[0]["hooks"] == second[0]["hooks"] and first[1] == second[1]
    assert_same(first[0]["state"], second[0]["state"])
    assert first[1]["metric"] == pytest.approx((first[2] + second[2]) / 2)


class Opaque:
    pass


def spoil(fault, net, shard):
    """The network, the algorithms and the shard of a rank that has the fault."""
    if fault == "NaN":
        shard[1][0, 0, 0, 0] = torch.nan
    elif fault == "shape":
        shard[1] = torch.ones(2, 7)
    elif fault == "loader":
        shard = (batch if i == 0 else 1 // 0 for i, batch in enumerate(shard))
    elif fault == "weights":
        net.wrapped[3].weight.data[0] += 1
    elif fault == "model":
        net = netfold.wrap(net.wrapped[:3], shard[0])
    return net, [ranged(type="min_max") if fault == "settings" else INT8], shard


def fail_and_recover(rank, fault):
    net, shards = start(cnn)
    arguments = spoil(fault if rank == 1 else None, net, shards[rank])
    with pytest.raises((netfold.Error, ZeroDivisionError)) as error:
        compress(*arguments)
    assert len(arguments[0].hooks) == 0
    assert compress_shard(rank, cnn, [INT8])["hooks"]
    return str(error.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("NaN", "sample 10 (counting from 0) brings NaN to Sequential/Conv2d[0]/conv2d_0"),
        ("shape", "the model failed on calibration sample 10 (float32[2, 7])"),
        ("loader", "by zero"),
        ("weights", 'ranks 0 and 1 differ in the parameter "3.weight"'),
        ("model", "ranks 0 and 1 differ in the node"),
        ("settings", "ranks 0 and 1 differ in the settings of quantization"),
    ],
)
def test_a_fault_on_one_rank_is_an_error_on_all_and_the_group_goes_on(fault, message):
    first, second = on_ranks(fail_and_recover, fault)
    assert message in first and message in second
    assert ("rank 1 failed" in first) == ("differ" not in message)


def error_of(rank, kind):
    net, shards = start(branches)
    if kind == "opaque":
        shards[1][0]["inputs"]["other"] = Opaque()

    def shard():
        for batch in shards[rank] if kind != "empty" else []:
            yield batch
            if kind == "death" and rank == 1:
                os._exit(1)

    with pytest.raises(netfold.Error) as error:
        compress(net, [INT8], shard())
    assert len(net.hooks) == 0
    return str(error.value)


def test_a_rank_that_dies_is_an_error_on_the_other():
    survivor, dead = on_ranks(error_of, "death")
    assert dead is None and "rank 0 lost contact with another rank" in survivor


@pytest.mark.parametrize(
    ("kind", "message"), [("empty", "data is empty"), ("opaque", "add_safe_globals")]
)
def test_data_that_will_not_do(kind, message):
    assert all(message in error for error in on_ranks(error_of, kind))


def test_process_group_must_be_one():
    net, shards = start(cnn)
    with pytest.raises(netfold.Error, match="process_group must be .* not a str"):
        netfold.compress(net, {"compression": INT8}, shards[0], process_group="gloo")


def test_data_parallel_cannot_replicate_a_network():
    net, _ = start(cnn)
    # What torch.nn.parallel.replicate calls on each module, once it has a second device.
    with pytest.raises(netfold.Error, match="Use DistributedDataParallel"):
        net._replicate_for_data_parallel()


def train(rank, algorithms, options):
    net, shards = start(cnn)
    torch.manual_seed(rank)
    controller = compress(net, algorithms, shards[rank])
    seen = []
    point = netfold.InsertionPoint.weight("3.weight")
    watch = netfold.InsertionCommand(point, lambda weight: seen.append(weight != 0), priority=4)
    net.register_insertion_command(watch)
    net.commit()
    before = {name: each.clone() for name, each in net.named_parameters()}
    parallel = DistributedDataParallel(net.train(), **options)
    optimizer = torch.optim.SGD(parallel.parameters(), 0.05, momentum=0.9)
    for _ in range(3):
        controller.scheduler.epoch_step()
        for x in batches((3, 6, 6), 4, 4):
            controller.scheduler.step()
            optimizer.zero_grad()
            (parallel(x).square().mean() + controller.loss()).backward()
            optimizer.step()
    moved = [name for name, each in net.named_parameters() if not each.equal(before[name])]
    values = [each.values for each in controller.statistics().algorithms]
    return dict(net.named_parameters()), seen, values, moved


SCHEDULE = {"sparsity_target": 0.6, "sparsity_target_epoch": 2}
GRADUAL = {"schedule": "exponential", "pruning_steps": 2}
OWN_BUFFERS = {"broadcast_buffers": False}
TEACHER = algorithm("knowledge_distillation", type="mse")
TRAININGS = {
    "magnitude": ([algorithm("magnitude_sparsity", SCHEDULE), INT8, TEACHER], {}),
    "taylor": ([algorithm("filter_pruning", {**TAYLOR, **GRADUAL}), INT8], OWN_BUFFERS),
    "rb": ([algorithm("rb_sparsity", SCHEDULE), INT8], OWN_BUFFERS),
    "frozen rb": (
        [algorithm("rb_sparsity", {**SCHEDULE, "sparsity_freeze_epoch": 2}), INT8],
        {"find_unused_parameters": True},
    ),
}


@pytest.mark.parametrize("name", TRAININGS)
def test_training_keeps_the_ranks_in_step(name):
    first, second = on_ranks(train, *TRAININGS[name])
    assert_same(first[:3], second[:3])
    _, masks, _, moved = first
    assert any(name.endswith(".range") for name in moved)
    assert len(masks) == 6 and not all(mask.equal(masks[0]) for mask in masks)


def noise_after_loading(rank):
    net, _ = start(cnn)
    controller = compress(net, [algorithm("rb_sparsity")], None)
    with tempfile.TemporaryDirectory() as folder:
        netfold.save(net, f"{folder}/net")
        loaded = netfold.load(small_cnn(), f"{folder}/net")
    outputs = []
    for each, steering in [(net, controller), loaded]:
        steering.scheduler.step()
        torch.manual_seed(rank)
        each.train().wrapped[6].eval()
        outputs.append(each(torch.arange(216.0).view(2, 3, 6, 6)).detach())
    return outputs


def test_a_checkpoint_keeps_the_shared_noise():
    first, second = on_ranks(noise_after_loading)
    assert_same([first[1], *second], [first[0]] * 3)


def test_the_example_runs_under_torchrun(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = Path(__file__).resolve().parents[2] / "examples/distributed.py"
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, script],
        cwd=tmp_path,
        env={**os.environ, **LOOPBACK},
        check=True,
        timeout=300,
    )
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    _, controller = netfold.load(model, tmp_path / "model.safetensors")
    assert controller.statistics()["magnitude_sparsity"].values["sparsity"] == 0.75
