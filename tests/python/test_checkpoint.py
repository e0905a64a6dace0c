"""save and load."""

import copy
import json
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import Net, algorithm, assert_same, bent, compressed, small_cnn
from torch import nn

import netfold

CURVE = {"sparsity_target": 0.7, "sparsity_target_epoch": 3}
ADAPTED = {"batchnorm_adaptation": {"num_bn_adaptation_samples": 8}}
RECIPES = {
    "magnitude": [
        algorithm(
            "magnitude_sparsity",
            CURVE | {"update_per_optimizer_step": True, "steps_per_epoch": 3},
            initializer=ADAPTED,
        ),
        algorithm("quantization"),
    ],
    "pattern": [algorithm("magnitude_sparsity", {"pattern": "2:4"}, sparsity_init=0.1)],
    "frozen": [algorithm("rb_sparsity", CURVE | {"sparsity_freeze_epoch": 1})],
    "adaptive": [
        algorithm("rb_sparsity", {"schedule": "adaptive", "patience": 2}, sparsity_init=0.01),
        algorithm("knowledge_distillation", type="softmax", temperature=2),
    ],
    "pruning": [
        algorithm(
            "filter_pruning",
            {"schedule": "exponential", "pruning_steps": 4, "prune_first_conv": True},
            pruning_init=0.25,
        ),
        algorithm("magnitude_sparsity", CURVE, sparsity_init=0.2, initializer=ADAPTED),
        algorithm("knowledge_distillation", type="mse"),
    ],
    "const": [algorithm("const_sparsity")],
}


def train(net, controller, steps):
    """Three steps are an epoch. Returns all that could differ between two runs."""
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for step in steps:
        torch.manual_seed(step)
        if step % 3 == 0:
            controller.scheduler.epoch_step()
        controller.scheduler.step()
        optimizer.zero_grad()
        (net(torch.randn(4, 3, 6, 6)).square().mean() + controller.loss()).backward()
        optimizer.step()
    state = {f"state.{key}": value.clone() for key, value in net.state_dict().items()}
    text = f"{controller.statistics()}{controller.stage()}{net.cost()}{net.hooks}"
    output = net.eval()(torch.ones(1, 3, 6, 6)).detach()
    net.train()
    return state | {"output": output, "text": torch.tensor([*text.encode()])}


def resume(folder):
    # As in the first process: the last bits of a gradient depend on the number of threads.
    torch.set_num_threads(1)
    for name in RECIPES:
        result = train(*netfold.load(small_cnn(), f"{folder}/{name}"), range(5, 11))
        safetensors.torch.save_file(result, f"{folder}/{name}.result")


def test_training_resumes_in_a_new_process_as_if_it_had_not_stopped(tmp_path):
    expected = {}
    for name, algorithms in RECIPES.items():
        net, controller = compressed(small_cnn(), torch.randn(8, 3, 6, 6), *algorithms)
        train(net, controller, range(5))
        netfold.save(net, tmp_path / name)
        expected[name] = train(net, controller, range(5, 11))
    code = f"import test_checkpoint; test_checkpoint.resume({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
    for name in RECIPES:
        assert_same(safetensors.torch.load_file(tmp_path / f"{name}.result"), expected[name])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


@pytest.fixture
def saved(path):
    net, _ = compressed(small_cnn().eval(), torch.randn(8, 3, 6, 6), *RECIPES["magnitude"])
    netfold.save(net, path)
    return net


def read(path):
    with safetensors.safe_open(path, "pt") as file:
        return safetensors.torch.load_file(path), file.metadata()


def test_the_reference_library_reads_the_networks_state(saved, path):
    tensors, metadata = read(path)
    assert_same(tensors, dict(saved.state_dict()))
    assert metadata["netfold.format"] == "1"
    sections = [
        a["fields"]["config"] for a in json.loads(metadata["netfold.algorithms"])["algorithms"]
    ]
    assert sections == RECIPES["magnitude"]


def test_loading_does_not_run_the_model_and_saving_again_gives_the_same_file(saved, path):
    model = small_cnn().eval()
    calls = []
    model[0].register_forward_hook(lambda *args: calls.append(None))
    with torch.inference_mode():
        net, _ = netfold.load(model, path)
    assert not calls
    netfold.save(net, path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()
    assert net.graph.to_json() == saved.graph.to_json()
    assert [info.shape for info in net.input_infos] == [[8, 3, 6, 6]]
    net.dummy_forward()
    net(torch.randn(2, 3, 6, 6)).sum().backward()


def test_a_deep_copy_is_saved_with_its_schedule(path):
    net, controller = compressed(small_cnn(), torch.randn(8, 3, 6, 6), *RECIPES["adaptive"])
    train(net, controller, range(5))
    twin = copy.deepcopy(net)
    expected = train(net, controller, range(5, 8))
    netfold.save(twin, path)
    assert_same(train(*netfold.load(small_cnn(), path), range(5, 8)), expected)


def test_folded_batch_norms_and_the_state_dict(path):
    x = torch.randn(8, 3, 6, 6)
    net = netfold.wrap(small_cnn().eval(), x, ignored_scopes="7")
    netfold.fold_batch_norm(net)
    netfold.compress(net, {"compression": algorithm("quantization")}, [x])
    netfold.save(net, path)
    loaded, _ = netfold.load(small_cnn().eval(), path)
    assert_same(loaded(x), net(x))
    assert loaded.insertion_points() == net.insertion_points()
    for parameter in net.netfold.parameters():
        parameter.data *= 1.5
    assert not torch.equal(loaded(x), net(x))
    loaded.load_state_dict(net.state_dict())
    assert_same(loaded(x), net(x))


def language_model(tied=True):
    def body(self, ids, extra=False, state=None):
        h = self.start.expand(len(ids), -1)
        for x in self.table(ids).unbind(1):
            h = (self.cell(h) + x).tanh()
        return self.head(self.branch(h).relu() if extra else h)

    layers = {name: nn.Linear(4, 4) for name in ("cell", "branch")}
    model = Net(body, table=nn.Embedding(9, 4), head=nn.Linear(4, 9, bias=False), **layers)
    model.register_buffer("start", torch.zeros(4), persistent=False)
    if tied:
        model.head.weight = model.table.weight
    return model


def test_ties_loops_and_paths_come_back(path):
    ids = torch.randint(9, (2, 5))
    net = netfold.wrap(language_model(), ids, more_examples=[(ids, True)])
    netfold.compress(net, {"compression": algorithm("quantization")}, [ids, (ids, True)])
    netfold.save(net, path)
    assert {"table.weight", "head.weight", "start"} & set(read(path)[0]) == {"table.weight"}
    loaded, _ = netfold.load(language_model(), path)
    assert loaded.wrapped.head.weight is loaded.wrapped.table.weight
    assert loaded.cost().parameters == 9 * 4 + 2 * 20
    for example in [(torch.randint(9, (3, 11)),), (ids, True)]:
        assert_same(loaded(*example), net(*example))
        assert loaded.explain(example) == net.explain(example)
    with pytest.raises(netfold.Error, match=r"one tensor for \[table.weight, head.weight\]"):
        netfold.load(language_model(tied=False), path)


def test_options_that_are_code_are_given_again(path):
    ids = torch.randint(9, (2, 5))
    comparators = [netfold.compare_shapes("cell")]
    netfold.save(netfold.wrap(language_model(), (ids, False, {}), comparators=comparators), path)
    with pytest.raises(netfold.Error, match=r"comparators.*\[cell\]"):
        netfold.load(language_model(), path)
    net, _ = netfold.load(language_model(), path, comparators=comparators)
    with pytest.raises(netfold.Error, match=r"net\.record"):
        net.dummy_forward()
    net.record(ids)
    net.dummy_forward()


def test_hooks_and_algorithms_of_the_users_are_never_dropped_in_silence(path):
    net, _, x = bent()
    with pytest.raises(netfold.Error, match=r'hook "hook" at .*relu_0.* skip_custom'):
        netfold.save(net, path)
    assert not path.exists()
    netfold.save(net, path, skip_custom=True)
    assert_same(netfold.load(type(net.wrapped)(), path)[0](x), net.wrapped(x))

    class Own(netfold.AlgorithmBuilder):
        def build(self, draft):
            return netfold.Algorithm()

    net = netfold.wrap(net.wrapped, x)
    net.register_algorithm(Own())
    with pytest.raises(netfold.Error, match="queued"):
        netfold.save(net, path)
    net.commit()
    with pytest.raises(netfold.Error, match='algorithm "Own"'):
        netfold.save(net, path)


def assert_refused(model, path, message):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(netfold.Error, match=message):
        netfold.load(model, path)
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Linear(16, 6), r'another model: "7.weight" has the shape \[5, 16\] there'),
        (nn.Linear(16, 5, bias=False), 'another model: .* no parameter or buffer "7.bias"'),
        (nn.Identity(), r"another model: .* no module .*Linear\[7\]"),
    ],
)
def test_another_models_file(saved, path, layer, message):
    model = small_cnn()
    model[7] = layer
    assert_refused(model, path, message)


def test_files_that_are_not_whole_or_not_ours(saved, path):
    tensors, metadata = copy.deepcopy(read(path))
    assert_refused(small_cnn().append(nn.Linear(5, 5)), path, 'it lacks "8.weight"')
    path.write_bytes(path.read_bytes()[:-10])
    assert_refused(small_cnn(), path, "truncated")
    safetensors.torch.save_file(tensors, path)
    assert_refused(small_cnn(), path, "not one that netfold's save wrote")
    safetensors.torch.save_file(tensors, path, metadata | {"netfold.format": "2"})
    assert_refused(small_cnn(), path, 'format "2".* newer')
    huge = metadata["netfold.network"].replace("[8,3,6,6]", "[8000000000,3,6,6]")
    safetensors.torch.save_file(tensors, path, metadata | {"netfold.network": huge})
    assert_refused(small_cnn(), path, "too large")
    assert_refused(small_cnn(), path.with_name("none"), "No such file")


def test_a_folded_weight_whose_axis_is_damaged(path):
    x = torch.randn(8, 3, 6, 6)
    net = netfold.wrap(small_cnn().eval(), x)
    netfold.fold_batch_norm(net)
    netfold.save(net, path)
    tensors, metadata = copy.deepcopy(read(path))
    metadata["netfold.hooks"] = metadata["netfold.hooks"].replace('"axis":0', '"axis":9')
    safetensors.torch.save_file(tensors, path, metadata)
    with pytest.raises(netfold.Error, match="does not fit"):
        netfold.load(small_cnn().eval(), path)[0](x)


def leaves(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from leaves(item)


@pytest.mark.parametrize("recipe", ["magnitude", "adaptive", "pruning"])
def test_damaged_metadata_is_an_error_or_runs(path, recipe):
    x = torch.randn(8, 3, 6, 6)
    netfold.save(compressed(small_cnn(), x, *RECIPES[recipe])[0], path)
    tensors, metadata = copy.deepcopy(read(path))
    entries = sorted(key for key, text in metadata.items() if text.startswith("{"))
    damage = [-3, -1, 0, 1, 2, 7, 2**31, 2**62, 0.5, "", "x", True, None, [], [1], {}, *tensors]
    generator, refused = random.Random(0), 0
    for _ in range(300):
        entry = generator.choice(entries)
        content = json.loads(metadata[entry])
        holder, key = generator.choice([*leaves(content)])
        holder[key] = generator.choice(damage[:8] if type(holder[key]) is int else damage)
        safetensors.torch.save_file(tensors, path, metadata | {entry: json.dumps(content)})
        model = small_cnn()
        before = model[0].weight.clone()
        try:
            net, controller = netfold.load(model, path)
        except netfold.Error:
            assert_same(model[0].weight, before)
            refused += 1
            continue
        try:
            train(net, controller, range(1))
        except (RuntimeError, IndexError):  # A hook on a tensor that it does not fit.
            continue
    assert 100 < refused < 300


def test_a_full_disk_or_a_kill_leaves_the_earlier_file(saved, path):
    before = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(netfold.Error, match=r"\[save\].*File too large"):
            netfold.save(saved, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*path.parent.iterdir()] == [path]
    # Without Python's handler, the kernel kills a process in the write that passes the limit.
    code = f"""if True:
        import resource, signal, netfold, support
        net, _ = netfold.load(support.small_cnn(), {str(path)!r})
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        netfold.save(net, {str(path)!r})"""
    result = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent)
    assert result.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "form", [lambda model: model, torch.jit._script.script], ids=["python", "script"]
)
def test_a_loaded_network_shrinks_and_a_shrunk_one_loads_into_the_original_class(path, form):
    x = torch.randn(8, 3, 6, 6)
    net, _ = compressed(form(small_cnn()).eval(), x, *RECIPES["pruning"])
    netfold.save(net, path)
    shrunk = netfold.shrink(netfold.load(form(small_cnn()).eval(), path)[0])
    torch.testing.assert_close(shrunk(x), net(x))
    original = netfold.compress(shrunk, {"compression": algorithm("quantization")}, [x])
    netfold.save(shrunk, path)
    assert len(read(path)[0]["0.weight"]) < 8
    model = form(small_cnn()).eval()
    before = copy.deepcopy(model.state_dict())
    loaded, controller = netfold.load(model, path)
    assert_same(loaded(x), shrunk(x))
    assert_same(model.state_dict(), before)
    assert loaded.cost().macs == shrunk.cost().macs < net.cost().macs
    expected = train(shrunk.train(), original, range(2))
    assert_same(train(loaded.train(), controller, range(2)), expected)


def test_a_file_of_format_1_keeps_its_meaning():
    """The file is never written anew. It was saved in epoch 2 of 4, on a line from 0 to 0.5."""
    path = Path(__file__).parents[1] / "data/format_1.safetensors"
    tensors = safetensors.torch.load_file(path)

    def state(hook, place):
        (key,) = (k for k in tensors if k.startswith(f"netfold.{hook}@") and k.endswith(place))
        return tensors[key]

    def arguments(x, index, op):
        step = state("quantizer", f"{op}:0.range").item() / 128
        zero = round(state("quantizer", f"{op}:0.zero_point").item())
        weight = tensors[f"{index}.weight"] * state("mask", f"{index}/weight.mask")
        steps = state("quantizer", f"{op}:1.range") / 128
        zeros = torch.zeros(len(steps), dtype=torch.int)
        return (
            torch.fake_quantize_per_tensor_affine(x, step, zero, 0, 255),
            torch.fake_quantize_per_channel_affine(weight, steps, zeros, 0, -127, 127),
            tensors[f"{index}.bias"] + state("bias_correction", f"{op}:2.shift"),
        )

    x = torch.randn(9, 2, 1, 1)
    h = nn.functional.conv2d(*arguments(x, 0, "conv2d_0"))
    h = nn.functional.batch_norm(h, state("adapted", "mean.value"), state("adapted", "var.value"))
    expected = nn.functional.linear(*arguments(h.relu().flatten(1), 4, "linear_0"))

    layers = nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4, 3)
    net, controller = netfold.load(nn.Sequential(*layers).eval(), path)
    torch.testing.assert_close(net(x), expected)
    assert net.dry_run(x)
    controller.scheduler.epoch_step()
    assert controller.statistics()["magnitude_sparsity"].values["level"] == 0.375
