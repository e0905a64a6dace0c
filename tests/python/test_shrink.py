"""A shrunk network equals the masked one, whatever couples its channels."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from pruning_support import (
    assert_agree,
    conv,
    images,
    pruned,
    pruning,
    randomize,
    reasons,
    refuse_masked,
    shapes,
    shrink_exactly,
)
from support import INT8, MODES, Net, Point, in_mode, install
from torch import nn

import netfold


def small_cnn():
    return nn.Sequential(
        conv(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        conv(16, 8, 3),
        nn.Flatten(),
        nn.Linear(288, 5),
    )


def test_equals_a_model_that_was_cut_by_hand():
    model = nn.Sequential(conv(3, 8, 3), nn.BatchNorm2d(8), nn.Sigmoid(), conv(8, 4))
    net, _ = pruned(model, images())
    scores = model[0].weight.flatten(1).norm(dim=1) * model[3].weight.flatten(1).norm(dim=0)
    kept = scores.topk(4).indices.sort().values
    small = nn.Sequential(conv(3, 4, 3), nn.BatchNorm2d(4), nn.Sigmoid(), conv(4, 4)).eval()
    state = {k: v[kept] if v.dim() and k[0] in "01" else v for k, v in model.state_dict().items()}
    small.load_state_dict({**state, "3.weight": model[3].weight[:, kept]})
    shrunk = shrink_exactly(net, images())
    torch.testing.assert_close(shrunk.state_dict(), small.state_dict(), rtol=0, atol=0)
    assert repr(shrunk.wrapped) == repr(small)
    assert_agree(small, net, images())
    assert shrunk.cost().parameters == netfold.wrap(small, images()).cost().parameters
    assert len(shrunk.hooks) == 0


@pytest.mark.parametrize("halve", [lambda x: x.chunk(2, 1), lambda x: x.split(16, 1)])
def test_e1_both_halves_lose_the_same_count(halve):
    def body(m, x):
        parts = list(halve(m.stem(x)))
        for block in m.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return m.head(torch.cat(parts, 1))

    blocks = nn.ModuleList(nn.Sequential(conv(16, 8), nn.SiLU(), conv(8, 16, 3)) for _ in range(2))
    model = Net(body, stem=conv(3, 32), blocks=blocks, head=conv(64, 4))
    model.stem.weight.data[:16] *= 0.01
    shrunk = shrink_exactly(pruned(model, images())[0], images(size=9))
    assert shapes(shrunk)["stem.weight"][0] == 16
    assert shapes(shrunk)["blocks.1.2.weight"][:2] == (8, 4)
    assert shapes(shrunk)["head.weight"][1] == 32


SPLITS = {
    "indexed": lambda y, b, n: [
        y.reshape(b, n, 3, 4, 8).permute(2, 0, 3, 1, 4)[i] for i in range(3)
    ],
    "unbound": lambda y, b, n: y.reshape(b, n, 3, 4, -1).permute(2, 0, 3, 1, 4).unbind(0),
    "chunked": lambda y, b, n: [
        p.view(b, n, 4, p.shape[-1] // 4).transpose(1, 2) for p in y.chunk(3, -1)
    ],
    "split": lambda y, b, n: [p.unflatten(-1, (4, 8)).transpose(1, 2) for p in y.split(32, -1)],
    "sliced": lambda y, b, n: [
        y[..., i : i + 32].view(b, n, -1, 8).transpose(1, 2) for i in (0, 32, 64)
    ],
    "heads first": lambda y, b, n: y.view(b, n, 4, 24).transpose(1, 2).chunk(3, -1),
}
MIXES = {
    "fused": F.scaled_dot_product_attention,
    "matmul": lambda q, k, v: (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v,
    "einsum": lambda q, k, v: torch.einsum(
        "bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v
    ),
    "bmm": lambda q, k, v: torch.bmm(
        torch.bmm(q.reshape(len(q) * 4, -1, 8), k.reshape(len(q) * 4, -1, 8).mT).softmax(-1),
        v.reshape(len(q) * 4, -1, 8),
    ).view(len(q), 4, -1, 8),
}


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("batch", [1, 4])
def test_e2_whole_heads_go(split, mix, batch):
    def body(m, x):
        b, n, _ = x.shape
        mixed = MIXES[mix](*SPLITS[split](m.qkv(x), b, n))
        return m.out(mixed.transpose(1, 2).reshape(b, n, 32))

    model = Net(body, qkv=nn.Linear(32, 96), out=nn.Linear(32, 32))
    net, _ = pruned(model, torch.randn(batch, 5, 32), 0.25)
    shrunk = shrink_exactly(net, torch.randn(3, 7, 32), torch.randn(1, 2, 32))
    assert shapes(shrunk)["qkv.weight"] == (72, 32)
    assert shapes(shrunk)["out.weight"] == (32, 24)


def test_e3_each_group_keeps_its_own_best_channels():
    model = nn.Sequential(conv(3, 32), conv(32, 64, 3, groups=4), conv(64, 2))
    net, _ = pruned(model, images())
    shrunk = shrink_exactly(net, images())
    assert shapes(shrunk)["1.weight"] == (32, 4, 3, 3)
    read = model[1].weight.view(4, 16, 8, 9).norm(dim=(1, 3))
    norms = model[0].weight.flatten(1).norm(dim=1).view(4, 8) * read
    best = (norms.topk(4).indices.sort().values + 8 * torch.arange(4)[:, None]).flatten()
    assert torch.equal(shrunk.wrapped[0].weight, model[0].weight[best])


@pytest.mark.parametrize("multiplier", [1, 3])
def test_e3_groups_follows_a_depthwise_convolution(multiplier):
    model = Net(
        lambda m, x: m.b(F.conv2d(m.a(x), m.filters, groups=8)),
        a=conv(3, 8),
        filters=nn.Parameter(torch.randn(8 * multiplier, 1, 3, 3)),
        b=conv(8 * multiplier, 2),
    )
    shrunk = shrink_exactly(pruned(model, images())[0], images())
    assert shapes(shrunk)["filters"] == (4 * multiplier, 1, 3, 3)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_transposed_convolutions(groups):
    model = nn.Sequential(conv(3, 8), nn.ConvTranspose2d(8, 16, 2, 2, groups=groups), conv(16, 2))
    shrunk = shrink_exactly(pruned(model, images())[0], images())
    assert shapes(shrunk)["1.weight"][0] == 4
    assert shrunk.wrapped[1].out_channels == 8


def attention_model(**options):
    def body(m, x):
        stream = m.embed(x)
        padding = x[..., 0] > 1.5
        padding[:, 0] = False
        return m.head(stream + m.mha(stream, stream, stream, padding, **options)[0])

    mha = nn.MultiheadAttention(16, 4, batch_first=True)
    return Net(body, embed=nn.Linear(6, 16), mha=mha, head=nn.Linear(16, 3))


@pytest.mark.parametrize("need_weights", [False, True])
def test_e4_heads_and_stream_are_separate_groups(need_weights):
    net, statistics = pruned(attention_model(need_weights=need_weights), torch.randn(1, 5, 6))
    layers = {row.values["channels"]: row.values for row in statistics.tables["layers"]}
    assert statistics.values["groups"] == 2
    assert layers[48]["group"] != layers[16]["group"]
    assert (layers[48]["kept"], layers[16]["kept"]) == (24, 8)

    # The module checks the stream's width before any operator runs.
    with pytest.warns(UserWarning, match="embed.*stay masked.*embedding dimension") as caught:
        shrunk = netfold.shrink(net)
    assert len(caught) == 1
    assert shapes(shrunk)["mha.in_proj_weight"] == (24, 16)
    assert shapes(shrunk)["mha.out_proj.weight"] == (16, 8)
    for mode in MODES:
        with in_mode(net, mode), in_mode(shrunk, mode):
            x = torch.randn(3, 4, 6)
            torch.testing.assert_close(shrunk(x), net(x), rtol=1e-4, atol=1e-4)


def test_heads_stay_if_their_average_is_returned():
    model = Net(lambda m, x: m.mha(x, x, x), mha=nn.MultiheadAttention(16, 4))
    assert "mean_0 reduces across them" in reasons(pruned(model, torch.randn(5, 2, 16))[1])


def shuffle(x):
    batch, channels, height, width = x.shape
    x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2)
    return x.contiguous().view(batch, channels, height, width)


def in_place_views(x):
    x = x.clone()
    x.transpose_(1, 3).unsqueeze_(0)
    return x.squeeze(0).transpose(1, 3)


def partly_written(x):
    y = x.new_zeros(len(x), 16, *x.shape[2:])
    y[:, 6:] = x[:, 6:]
    y[:, :6].add_(x[:, :6])
    return y


# Each maps 16 channels to the given number.
PASSAGES = {
    "shuffle": (shuffle, 16),
    "channel_shuffle": (lambda x: F.channel_shuffle(x, 4), 16),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), 4),
    "pixel_unshuffle": (lambda x: F.pixel_unshuffle(x, 2), 64),
    "glu": (lambda x: F.glu(x, 1), 8),
    "split_with_sizes": (lambda x: torch.cat(x.split([3, 13], 1)[::-1], 1), 16),
    "tensor_split": (lambda x: torch.cat(x.tensor_split([5, 9], 1)[::-1], 1), 16),
    "leading slices": (lambda x: torch.cat([x[:, :12], x[:, 4:], x[..., :14, :, :]], 1), 38),
    "narrow": (lambda x: torch.cat([x.narrow(1, 4, 12), x[:, :-9]], 1), 19),
    "repeat": (lambda x: x.repeat(1, 2, 1, 2), 32),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, 1), 32),
    "stack": (lambda x: torch.stack([x, x.sin()], 2).amax(2), 16),
    "radix": (lambda x: x.view(len(x), 2, 8, *x.shape[2:]).softmax(1).sum(1), 8),
    "movedim": (lambda x: x.movedim(1, -1)[:, [0, 2]].flip(1).movedim(-1, 1), 16),
    "resize": (lambda x: F.interpolate(F.pad(x, (1, 1), value=2), scale_factor=2), 16),
    "unfold": (lambda x: F.unfold(x, 2).unsqueeze(-1), 64),
    "division": (lambda x: x / x.square().mean((2, 3), keepdim=True).sqrt(), 16),
    "data": (lambda x: x.data * x, 16),
    "in-place views": (in_place_views, 16),
    "partly written": (partly_written, 16),
}


@pytest.mark.parametrize("name", PASSAGES)
def test_e5_indices_map_through(name):
    passage, width = PASSAGES[name]
    model = Net(lambda m, x: m.b(passage(m.a(x))), a=conv(3, 16), b=conv(width, 2))
    net, _ = pruned(model, images(batch=1))
    assert shapes(shrink_exactly(net, images(batch=3, size=8)))["a.weight"][0] == 8
    net(images()).sum().backward()
    assert model.a.weight.grad.isfinite().all()


@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: x.view(-1, 8 * 6 * 6)])
def test_e5_flatten_and_squeeze_and_excite(flatten):
    def body(m, x):
        x = m.a(x)
        gate = m.excite(m.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return m.fc(flatten(x * gate.view(-1, 8, 1, 1)))

    layers = {"squeeze": nn.Linear(8, 4), "excite": nn.Linear(4, 8), "fc": nn.Linear(288, 3)}
    net, _ = pruned(Net(body, a=conv(3, 8), **layers), images())
    found = shapes(shrink_exactly(net, images(batch=5)))
    assert [found[f"{name}.weight"] for name in layers] == [(2, 4), (4, 2), (3, 144)]


@pytest.mark.parametrize(
    ("between", "kept"),
    [
        (nn.Sigmoid, 8),
        (lambda: nn.PReLU(16), 8),
        (lambda: nn.GroupNorm(4, 16), 8),
        (lambda: nn.InstanceNorm2d(16, affine=True), 8),
        (lambda: Net(lambda m, x: x + m.bias, bias=nn.Parameter(torch.randn(16, 1, 1))), 8),
        (lambda: nn.GroupNorm(1, 16), 16),
        (lambda: nn.LayerNorm([16, 6, 6]), 16),
        (lambda: nn.LocalResponseNorm(3), 16),
        (lambda: nn.Softmax(1), 16),
        (lambda: Net(lambda m, x: F.normalize(x)), 16),
        (lambda: Net(lambda m, x: x * m.scale, scale=torch.rand(16, 1, 1)), 16),
    ],
)
def test_e6_equal_or_whole(between, kept):
    net, statistics = pruned(nn.Sequential(conv(3, 16), between(), conv(16, 2)), images())
    assert shapes(shrink_exactly(net, images()))["0.weight"][0] == kept
    assert len(statistics.tables["whole"]) == (2 if kept == 16 else 1)


def test_e7_an_operator_without_a_rule_is_named_until_it_gets_one():
    @torch.library.custom_op("pruning_test::scale", mutates_args=())
    def scale(x: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
        return x * factors[:, None, None]

    def make():
        layers = {"a": conv(3, 8), "b": conv(8, 8), "c": conv(8, 2)}
        factors = nn.Parameter(torch.randn(8))
        return Net(lambda m, x: m.c(m.b(scale(m.a(x), m.factors))), factors=factors, **layers)

    net, statistics = pruned(make(), images())
    assert "operator pruning_test::scale, which has no channel rule" in reasons(statistics)
    assert shapes(shrink_exactly(net, images()))["b.weight"][:2] == (4, 8)

    netfold.register_operator("pruning_test::scale", channels="x:nc*, factors:c -> nc*")
    shrunk = shrink_exactly(pruned(make(), images())[0], images())
    assert shapes(shrunk)["factors"] == (4,)


@pytest.mark.parametrize("equation", ["nc", "n1 -> n", "...a... -> a"])
def test_a_malformed_equation_is_refused(equation):
    with pytest.raises(netfold.Error, match="channel_equation"):
        netfold.register_operator("pruning_test::other", channels=equation)


def test_a_loop_with_a_hard_coded_state():
    def body(m, x):
        state = torch.zeros(x.shape[1], 12)
        for step in x:
            state = torch.tanh(m.a(step) + m.b(state))
        return m.out(state)

    model = Net(body, a=nn.Linear(5, 12), b=nn.Linear(12, 12), out=nn.Linear(12, 2))
    net, _ = pruned(model, torch.randn(4, 2, 5))
    assert shapes(shrink_exactly(net, torch.randn(9, 3, 5)))["b.weight"] == (6, 6)


def test_a_shared_module_couples_its_callers_and_a_tie_stays():
    model = Net(
        lambda m, ids: m.out(m.shared(m.embed(ids)) + m.shared(m.other(m.embed(ids)))),
        embed=nn.Embedding(20, 8),
        other=nn.Linear(8, 8),
        shared=nn.Linear(8, 8),
        out=nn.Linear(8, 20),
    )
    model.out.weight = model.embed.weight
    ids = torch.randint(20, (2, 5))
    net, statistics = pruned(model, ids)
    shrunk = shrink_exactly(net, ids)
    assert statistics.values["groups"] == 1
    assert shrunk.wrapped.out.weight is shrunk.wrapped.embed.weight
    assert shapes(shrunk)["embed.weight"] == (20, 4)


def test_a_computed_weight_cannot_stop_its_inputs():
    model = Net(
        lambda m, x: m.c(F.linear(m.a(x), m.logs.exp())),
        a=nn.Linear(4, 8),
        logs=nn.Parameter(torch.randn(6, 8)),
        c=nn.Linear(6, 2),
    )
    net, statistics = pruned(model, torch.randn(2, 4))
    assert "weight that is computed" in reasons(statistics)
    assert shapes(shrink_exactly(net, torch.randn(2, 4)))["logs"] == (3, 8)


def test_weight_normalisation_keeps_its_inputs():
    normalised = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    net, _ = pruned(nn.Sequential(nn.Linear(4, 8), normalised, nn.Linear(8, 2)), torch.randn(2, 4))
    assert shrink_exactly(net, torch.randn(2, 4)).wrapped[1].weight.shape == (4, 8)


def test_a_scale_from_a_width_stays_masked_even_behind_zeros():
    def body(m, x):
        hidden = m.a(x)
        return m.c(m.b(hidden * hidden.shape[-1] ** -0.5))

    model = Net(body, a=nn.Linear(4, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 2))
    nn.init.zeros_(model.c.weight)
    net, _ = pruned(model, torch.randn(2, 4))
    masked = []
    shrunk = netfold.shrink(net, on_masked=masked.append)
    assert [group.layers for group in masked] == [["Net/Linear[a]/linear_0"]]
    assert "0.5 in place of 0.35" in masked[0].reason
    assert shapes(shrunk)["b.weight"] == (4, 8)


def test_a_group_whose_outputs_differ_stays_masked():
    model = Net(lambda m, x: m.b(y := m.a(x)) + y.shape[1], a=nn.Linear(4, 8), b=nn.Linear(8, 2))
    net, _ = pruned(model, torch.randn(2, 4))
    with pytest.warns(UserWarning, match="outputs differ"):
        assert_agree(netfold.shrink(net), net, torch.randn(2, 4))


def test_every_recorded_path_counts():
    def body(m, x, flag):
        hidden = m.a(x)
        return m.c(m.b(hidden.softmax(1) if flag else hidden))

    x = torch.randn(2, 4)
    model = Net(body, a=nn.Linear(4, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 2))
    net, _ = pruned(model, (x, False))
    net.record((x, True))
    with pytest.warns(UserWarning, match="softmax_0 works across them"):
        shrunk = netfold.shrink(net)
    assert shapes(shrunk)["b.weight"] == (4, 8)
    assert_agree(shrunk, net, (x, False), (x, True))


def test_a_size_on_an_unrecorded_path_names_the_cure():
    def body(m, x, flag):
        hidden = m.a(x)
        return m.b(hidden.view(len(x), 8).sin() if flag else hidden)

    x = torch.randn(2, 4)
    net, _ = pruned(Net(body, a=nn.Linear(4, 8), b=nn.Linear(8, 2)), (x, False))
    with pytest.raises(netfold.UnrecordedPath, match="view failed .* net.record, and shrink again"):
        netfold.shrink(net)(x, True)
    net.record((x, True))
    shrink_exactly(net, (x, True), (x, False))


def test_a_head_that_only_trains_follows_although_the_example_cannot_train():
    def body(m, x):
        hidden = m.norm(m.a(x))
        return m.b(hidden) + m.aux(hidden.view(-1, 8)) if m.training else m.b(hidden)

    layers = {"a": nn.Linear(4, 8), "b": nn.Linear(8, 2), "aux": nn.Linear(8, 2)}
    net, _ = pruned(Net(body, norm=nn.BatchNorm1d(8), **layers), torch.randn(1, 4))
    shrunk = shrink_exactly(net, torch.randn(1, 4))
    assert shapes(shrunk)["aux.weight"] == (2, 4)
    assert_agree(shrunk.train(), net.train(), torch.randn(5, 4))


def test_a_head_that_no_example_reaches_keeps_its_input_masked():
    def body(m, x, targets=None):
        hidden = m.a(x)
        return m.c(m.b(hidden)) + (targets.neg() + m.aux(hidden.clone()) if m.training else 0)

    layers = {name: nn.Linear(8, 8) for name in ("a", "b", "c", "aux")}
    x = torch.randn(2, 8)
    net, _ = pruned(Net(body, **layers), x)
    net.train()(x, x)
    with pytest.warns(UserWarning, match=r"aux.*lies on a path that no example takes"):
        shrunk = netfold.shrink(net)
    assert shapes(shrunk)["b.weight"] == (4, 8)
    assert_agree(shrunk, net, (x, x))


def test_outputs_of_a_forward_fn_stay():
    model = Net(None, a=nn.Linear(4, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 2))

    def drive(m, x):
        code = m.b(m.a(x))
        return code, m.c(code)

    x = torch.randn(2, 4)
    net = netfold.wrap(model, x, forward_fn=drive)
    netfold.compress(net, {"compression": pruning()})
    shrunk = netfold.shrink(net, on_masked=refuse_masked)
    assert shapes(shrunk)["b.weight"] == (8, 4)
    torch.testing.assert_close(drive(shrunk, x), drive(net, x))


def test_a_model_without_visible_outputs_is_refused():
    x = torch.randn(2, 4)
    net = netfold.wrap(nn.Linear(4, 4), x, forward_fn=lambda m, x: m.weight.sum().item())
    with pytest.raises(netfold.Error, match="sees no tensor"):
        netfold.shrink(net)


def test_it_trains_as_the_masked_one_does_and_leaves_that_alone():
    net, _ = pruned(small_cnn(), images())
    before = copy.deepcopy(net.state_dict())
    shrunk = shrink_exactly(net, images())
    batches = [images(batch=4) for _ in range(3)]

    def train(network):
        optimizer = torch.optim.SGD(network.train().parameters(), 0.05)
        for x in batches:
            optimizer.zero_grad()
            network(x).square().mean().backward()
            optimizer.step()
        return network.eval()

    train(shrunk)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert not net.training
    assert_agree(shrunk, train(net), images())


def test_the_original_can_be_freed():
    net, _ = pruned(small_cnn(), images())
    shrunk, model = netfold.shrink(net), weakref.ref(net.wrapped)
    del net
    gc.collect()
    assert model() is None
    assert shrunk(images()).shape == (2, 5)


def hard_coded():
    return Net(
        lambda m, x: m.b(m.a(x).relu().view(-1, 16 * 36)), a=conv(3, 16), b=nn.Linear(576, 4)
    )


def test_it_takes_quantization_and_more_pruning():
    shrunk = shrink_exactly(pruned(hard_coded(), images())[0], images())
    again = copy.deepcopy(shrunk)
    netfold.compress(again, {"compression": pruning()})
    assert shapes(shrink_exactly(again, images(batch=3)))["b.weight"] == (4, 144)

    x = images(batch=32)
    expected = shrunk(x)
    netfold.compress(shrunk, INT8, [x])
    error = (shrunk(x) - expected).norm() / expected.norm()
    assert 0 < error < 0.05
    with pytest.raises(netfold.Error, match="shrunk network cannot be recorded anew"):
        shrunk.rebuild_graph()


def test_gradient_checkpoints_are_corrected_too():
    def body(m, x):
        return torch.utils.checkpoint.checkpoint(
            lambda y: m.b(m.a(y).view(-1, 2, 4).flatten(1).relu()), x, use_reentrant=False
        )

    model = Net(body, a=nn.Linear(4, 8), b=nn.Linear(8, 2))
    x = torch.randn(3, 4, requires_grad=True)
    net, _ = pruned(model, x)
    shrunk = shrink_exactly(net, x)
    torch.testing.assert_close(*(torch.autograd.grad(n(x).sum(), x) for n in (shrunk, net)))


SPARSITY = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.3}
ADAPTED = {"initializer": {"batchnorm_adaptation": {"num_bn_adaptation_samples": 16}}}
PER_CHANNEL = {"algorithm": "quantization", "activations": {"per_channel": True}}


@pytest.mark.parametrize(
    "algorithms",
    [
        [SPARSITY, pruning()],
        [{**pruning(), **ADAPTED}],
        [{"algorithm": "quantization"}, pruning()],
        [PER_CHANNEL, SPARSITY, {**pruning(), **ADAPTED}],
    ],
)
def test_other_algorithms_come_along(algorithms):
    x = images(batch=16)
    net = netfold.wrap(randomize(small_cnn()), x)
    netfold.compress(net, {"compression": algorithms}, [x])
    shrunk = netfold.shrink(net, on_masked=refuse_masked)
    assert shapes(shrunk)["3.weight"][:2] == (4, 8)
    others = [(hook.point, hook.name) for hook in net.hooks if hook.owner != "filter_pruning"]
    assert others
    assert [(hook.point, hook.name) for hook in shrunk.hooks] == others
    # A rounding may flip in a few samples.
    assert torch.isclose(shrunk(x), net(x), 1e-4, 1e-4).all(1).sum() >= 14


def test_learned_masks_freeze_and_the_teacher_stays_behind():
    others = [{"algorithm": "rb_sparsity"}, {"algorithm": "knowledge_distillation", "type": "mse"}]
    net = netfold.wrap(randomize(small_cnn()), images())
    netfold.compress(net, {"compression": [pruning(), *others]})
    for scores in net.netfold.parameters():
        scores.data.normal_()
    shrunk = netfold.shrink(net, on_masked=refuse_masked)
    assert_agree(shrunk, net, images())
    assert {hook.owner for hook in shrunk.hooks} == {"rb_sparsity"}
    x = images()
    assert torch.equal(shrunk.train()(x), shrunk(x))


def test_f2_corrections_are_saved(tmp_path):
    def make():
        def body(m, x):
            hidden = m.a(x)
            return m.b(torch.cat([hidden[:, :12], hidden[:, 12:]], 1).view(-1, 576))

        return Net(body, a=conv(3, 16), b=nn.Linear(576, 4))

    shrunk = shrink_exactly(pruned(make(), images())[0], images())
    netfold.save(shrunk, tmp_path / "small.safetensors")
    loaded, _ = netfold.load(make(), tmp_path / "small.safetensors")
    x = images(batch=5)
    assert torch.equal(loaded(x), shrunk(x))
    assert shapes(loaded) == shapes(shrunk)


@pytest.mark.parametrize("first", ["fold", "shrink"])
def test_a_folded_batch_norm_comes_along(first):
    net = netfold.wrap(randomize(small_cnn()), images())
    if first == "fold":
        assert netfold.fold_batch_norm(net)
    netfold.compress(net, {"compression": pruning()})
    if first == "shrink":
        assert netfold.fold_batch_norm(net := netfold.shrink(net))
    assert shapes(shrink_exactly(net, images()))["0.weight"][0] == 8


def test_users_hooks_come_along_or_keep_their_group_masked():
    net, _ = pruned(small_cnn(), images())
    install(net, Point.module_post("2"), torch.sin)
    shrink_exactly(net, images())
    scales = torch.rand(16, 1, 1)
    install(net, Point.module_post("1"), lambda x: x * scales)
    with pytest.warns(UserWarning, match=r"Conv2d\[0\].* stay masked"):
        shrunk = netfold.shrink(net)
    assert shapes(shrunk)["3.weight"][:2] == (4, 16)
    assert_agree(shrunk, net, images())


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(3, 8), nn.BatchNorm2d(8), conv(8, 8, 3, groups=8))
        self.fc = nn.Linear(288, 4)

    def forward(self, x):
        return self.fc(self.body(x).view(x.size(0), 288))


@pytest.mark.parametrize(
    "compiler", [torch.jit._script.script, lambda m: torch.jit._trace.trace(m, images())]
)
def test_torchscript(compiler):
    net, _ = pruned(compiler(Scripted().eval()), images())
    shrunk = shrink_exactly(net, images(batch=3))
    assert shapes(shrunk)["fc.weight"] == (4, 144)
    assert shapes(net)["fc.weight"] == (4, 288)
    shrunk(images()).sum().backward()
    assert all(each.grad is not None for each in shrunk.parameters())


def test_dtype_layout_and_frozen_weights_are_kept():
    model = small_cnn().to(torch.bfloat16, memory_format=torch.channels_last)
    model[0].requires_grad_(False)
    net, _ = pruned(model, images().bfloat16())
    with torch.inference_mode():
        layers = netfold.shrink(net, on_masked=refuse_masked).wrapped
    assert layers[3].weight.is_contiguous(memory_format=torch.channels_last)
    assert (layers[3].weight.dtype, layers[3].weight.is_inference()) == (torch.bfloat16, False)
    assert (layers[0].weight.requires_grad, layers[3].weight.requires_grad) == (False, True)
