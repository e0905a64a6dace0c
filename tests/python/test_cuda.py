"""Every algorithm on a GPU, against the CPU. Without a GPU, device_test.cc stands in."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
from support import Net, algorithm, assert_same
from torch import nn

import netfold

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

INT8 = algorithm("quantization")
INT4 = algorithm("quantization", weights={"bits": 4})
EACH_STEP = {"update_per_optimizer_step": True, "steps_per_epoch": 2, "sparsity_target_epoch": 2}
GRADUAL = {"schedule": "exponential", "pruning_steps": 1}
# For each, whether it rounds activations.
CASES = {
    "quantization": ([INT8], True),
    "smoothing": ([{**INT8, "smooth_quant": {"alpha": 0.5}}], True),
    "adaptation": ([{**INT4, "initializer": {"batchnorm_adaptation": {}}}], True),
    "reconstruction": ([{**INT4, "reconstruction": {"iterations": 4}}], True),
    "a budget": ([{**INT4, "accuracy_aware": {"max_bytes": 3500}}], True),
    "nearest": ([algorithm("weight_compression", method="nearest")], False),
    "awq": ([algorithm("weight_compression", group_size=16, method="awq")], False),
    "gptq": ([algorithm("weight_compression", group_size=16, bits=3)], False),
    "distillation": (
        [
            algorithm("magnitude_sparsity", sparsity_init=0.3),
            algorithm("knowledge_distillation", type="softmax"),
        ],
        False,
    ),
    "2:4": ([algorithm("magnitude_sparsity", {"pattern": "2:4"})], False),
    "each step": ([algorithm("magnitude_sparsity", EACH_STEP, sparsity_init=0.2)], False),
    "rb": ([algorithm("rb_sparsity")], False),
    "filters": ([algorithm("filter_pruning", {"prune_first_conv": True})], False),
    "taylor": ([algorithm("filter_pruning", {"filter_importance": "taylor", **GRADUAL})], False),
}


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def make_model():
    def body(m, x):
        tokens = m.layer_norm(m.mix(m.norm(m.stem(x)).relu()).flatten(2).transpose(1, 2))
        return m.head(m.hidden(tokens).relu()).mean(1)

    torch.manual_seed(0)
    return Net(
        body,
        stem=nn.Conv2d(3, 16, 3, bias=False),
        norm=nn.BatchNorm2d(16),
        mix=nn.Conv2d(16, 32, 1),
        layer_norm=nn.LayerNorm(32),
        hidden=nn.Linear(32, 32),
        head=nn.Linear(32, 4),
    ).eval()


def start(device, algorithms, **options):
    model = make_model().to(device)
    x = torch.randn(32, 3, 5, 5).to(device)
    net = netfold.wrap(model, x)
    return net, netfold.compress(net, {"compression": algorithms}, x.split(8), **options), x


def step(net, controller, x):
    controller.scheduler.step()
    net.zero_grad()
    (net(x).float().square().mean() + controller.loss()).backward()


def distance(actual, expected):
    return ((actual.cpu() - expected.cpu()).norm() / expected.cpu().norm()).item()


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", CASES)
def test_compresses_and_saves_as_on_the_cpu(name, tmp_path):
    algorithms, rounds = CASES[name]
    sides = [start(device, algorithms) for device in ("cpu", "cuda")]
    for net, controller, x in sides:
        for _ in range(2):
            controller.scheduler.epoch_step()
            step(net, controller, x)
    (on_cpu, _, x), (net, _, _) = sides
    assert all(each.is_cuda for each in net.state_dict().values())
    # The devices add in other orders, so an activation near a tie may take the next level.
    limit = 5e-3 if rounds else 1e-5
    assert distance(net(x.cuda()), on_cpu(x)) < limit
    assert net.cost().macs == on_cpu.cost().macs

    netfold.save(net, tmp_path / "net")
    assert_same(netfold.load(make_model().cuda(), tmp_path / "net")[0](x.cuda()), net(x.cuda()))
    assert distance(netfold.load(make_model(), tmp_path / "net")[0](x), net(x.cuda())) < limit
    assert distance(copy.deepcopy(on_cpu).cuda()(x.cuda()), on_cpu(x)) < limit


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_training_step_never_waits(name, autocast):
    net, controller, x = start("cuda", CASES[name][0])
    net.train()
    controller.scheduler.epoch_step()
    with torch.autocast("cuda", torch.bfloat16, autocast, cache_enabled=False):
        for _ in range(2):
            step(net, controller, x)
        with no_waiting():
            step(net, controller, x)
    assert net.wrapped.mix.weight.grad.isfinite().all()


@pytest.mark.skipif(not netfold.has_fused_cuda_kernels(), reason="built without nvcc")
@pytest.mark.parametrize("name", ["quantization", "smoothing"])
def test_fused_kernels_train_as_the_operators_do(name):
    net, controller, x = start("cuda", CASES[name][0])
    results = []
    for fused in (False, True):
        netfold.use_fused_cuda_kernels(fused)
        step(net, controller, x)
        results.append((net(x), {key: each.grad for key, each in net.named_parameters()}))
    assert_same(results[1][0], results[0][0])
    torch.testing.assert_close(results[1][1], results[0][1], rtol=1e-4, atol=1e-6)


def test_a_training_step_replays_as_a_cuda_graph():
    net, controller, x = start("cuda", [INT8])
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(net, controller, x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step(net, controller, x)
    x.neg_()
    net.wrapped.mix.weight.data.mul_(0.5)
    graph.replay()
    replayed = net.wrapped.mix.weight.grad.clone()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step(net, controller, x)
    torch.cuda.synchronize()
    torch.testing.assert_close(replayed, net.wrapped.mix.weight.grad)


def test_shrinks_strips_and_freezes():
    net, _, x = start("cuda", CASES["filters"][0])
    small = netfold.shrink(net)
    assert small.cost().macs < net.cost().macs
    torch.testing.assert_close(small(x), net(x))
    plain = make_model().cuda()
    plain.load_state_dict(netfold.strip(net))
    torch.testing.assert_close(plain(x), net(x))
    torch.testing.assert_close(netfold.freeze(net)(x.cpu()), net(x).cpu())


def test_calibrates_and_trains_under_nccl(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        net, controller, x = start("cuda", [INT8], process_group=dist.group.WORLD)
        assert_same(net.state_dict(), start("cuda", [INT8])[0].state_dict())
        step(nn.parallel.DistributedDataParallel(net.train()), controller, x)
        assert all(each.grad is not None for each in net.parameters())
    finally:
        dist.destroy_process_group()
