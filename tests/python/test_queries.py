import pytest
import torch
import torchvision
import transformers
from torch import nn

import netfold


def vision(name, size=224):
    with torch.device("meta"):
        return netfold.wrap(torchvision.models.get_model(name), torch.empty(2, 3, size, size))


def checked_blocks(net):
    """The blocks, after checking what holds for every model."""
    blocks, graph = net.blocks(), net.graph
    listed = [address for block in blocks for address in block.nodes]
    assert len(listed) == len(set(listed))
    weighted = {n.address for n in graph if n.runs_in_eval and any(p.is_weight for p in n.ports)}
    assert weighted <= set(listed)
    earlier = {n.address for n in graph if n.metatype == "input"}
    for block in blocks:
        assert block.output in block.nodes
        assert set(block.inputs) <= earlier
        earlier |= set(block.nodes)
    return blocks


def layers(net, block):
    nodes = [net.graph[address] for address in block.nodes]
    return [
        n.module
        for n in nodes
        if any(p.channel_axis is not None for p in n.ports) and "rotary" not in n.module
    ]


@pytest.mark.parametrize(("name", "count"), [("resnet18", 10), ("mobilenet_v2", 18), ("vgg11", 4)])
def test_block_counts(name, count):
    blocks = checked_blocks(vision(name))
    assert len(blocks) == count
    assert all(
        after.inputs == [before.output] for before, after in zip(blocks, blocks[1:], strict=False)
    )


def test_a_residual_block_ends_at_its_last_operator():
    net = vision("resnet18")
    block = net.blocks()[3]
    assert layers(net, block) == ["layer2.0.conv1", "layer2.0.conv2", "layer2.0.downsample.0"]
    assert block.output == "ResNet/Sequential[layer2]/BasicBlock[0]/ReLU[relu]/relu_1"


@pytest.mark.parametrize(
    "name", ["densenet121", "efficientnet_b0", "googlenet", "shufflenet_v2_x0_5", "vit_b_32"]
)
def test_blocks_cover_concatenations_gates_and_attention(name):
    assert len(checked_blocks(vision(name))) > 4


class Layers(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        for name in "abcde":
            setattr(self, name, nn.Linear(4, 4))

    def forward(self, x):
        return self.body(self, x)


def doubled(m, x):
    h = m.a(x)
    return m.b(h + h)


def gated(m, x):
    h = m.a(x)
    return m.d(h * m.c(m.b(h).relu()).sigmoid())


def two_heads(m, x):
    h = m.a(x)
    return m.c(m.b(h.relu())), m.e(m.d(h.tanh()))


def loop(m, x):
    h = m.a(x)
    for _ in range(4):
        h = m.c(m.b(h).tanh())
    return m.d(h)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (doubled, ["ab"]),
        (gated, ["a", "bc", "d"]),
        (two_heads, ["a", "bc", "de"]),
        (loop, ["a", "bc", "d"]),
        (lambda m, x: m.c(torch.cat([m.a(x), m.b(x)])), ["ab", "c"]),
        (lambda m, x: m.b(x + m.a(x)), ["a", "b"]),
    ],
)
def test_blocks_of_small_shapes(body, expected):
    net = netfold.wrap(Layers(body), torch.randn(2, 4))
    assert ["".join(layers(net, block)) for block in checked_blocks(net)] == expected


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_mask_and_positions_do_not_tie_transformer_layers_together(attention):
    config = transformers.LlamaConfig(
        num_hidden_layers=3,
        hidden_size=16,
        intermediate_size=32,
        num_attention_heads=2,
        vocab_size=50,
        attn_implementation=attention,
    )
    example = {
        "input_ids": torch.randint(50, (2, 5)),
        "attention_mask": torch.tensor([[1] * 5, [1, 1, 1, 0, 0]]),
    }
    net = netfold.wrap(transformers.LlamaForCausalLM(config), example)
    assert [len(layers(net, block)) for block in checked_blocks(net)] == [1, 4, 3, 4, 3, 4, 3, 1]


def test_metatypes_have_subtypes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.Sequential(*(nn.Conv1d(4, 4, 1, groups=groups) for groups in (1, 2, 4)))
            self.w = nn.Parameter(torch.randn(4, 4))

        def forward(self, x):
            h = self.convs(x) @ self.w
            return h @ h

    net = netfold.wrap(Model(), torch.randn(1, 4, 4))
    assert [n.metatype for n in net.graph][1:-1] == [
        "convolution",
        "grouped_convolution",
        "depthwise_convolution",
        "linear",
        "matmul",
    ]
    assert len(net.find("convolution")) == 3
    assert len(net.insertion_points(kind="operator_post", metatype="product")) == 2


def test_patterns_points_and_modules_on_resnet18():
    net = vision("resnet18")
    residual = (
        "_ [convolution batch_norm relu convolution batch_norm, (convolution batch_norm)?] add"
    )
    assert len(net.find(residual)) == 8
    wide = netfold.Pattern("convolution{wide}", wide=lambda node: node.outputs[0].shape[1] == 512)
    assert [match[0].module for match in net.find(wide)] == [
        path for path in net.modules_of_type(nn.Conv2d) if path.startswith("layer4")
    ]
    points = net.insertion_points(
        pattern="convolution batch_norm relu?", outside_weighted_layers=True
    )
    assert len(points) == 9
    assert points[0].shape == [2, 64, 112, 112]
    assert net.modules_of_type("Linear") == ["fc"]
    assert net.in_weighted_layer("layer1.0.bn1")
    assert not net.in_weighted_layer("layer1.0.relu")
    assert [n.op for n in net.nodes_of("layer2.0.downsample") if n.runs_in_eval] == [
        "conv2d",
        "batch_norm",
    ]
    with pytest.raises(netfold.Error, match="Nearest: layer4"):
        net.nodes_of("layer5")

    merged = net.point_graph(merge_fusable_chains=True)
    assert sum(len(vertex.nodes) > 1 for vertex in merged) == 20 + 8
    points = {vertex.point for vertex in net.point_graph()} - {None}
    assert points == {p for p in net.insertion_points() if p.kind.startswith("operator")}
