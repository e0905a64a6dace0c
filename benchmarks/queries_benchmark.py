"""Times graph queries against the graph's size, and cost() against torch.utils.flop_counter."""

import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import netfold

Job = Callable[[], object]


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(jobs: list[Job], rounds: int) -> list[float]:
    """The jobs alternate, after one round to warm up."""
    times = [[seconds(job) for job in jobs] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def llama_7b() -> None:
    """It runs first, so that the process's peak memory is its own."""
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig())
        example = {"input_ids": torch.zeros(1, 2048, dtype=torch.long)}
    start = time.perf_counter()
    cost = netfold.wrap(model, example).cost()
    print(
        f"Llama with {cost.parameters:,} parameters on the meta device, 2,048 tokens: "
        f"{cost.macs:,} MACs in {time.perf_counter() - start:.2f} s; "
        f"the process peaked at {peak_megabytes():.0f} MB"
    )


def beside_flop_counter(name: str, model: nn.Module, example: dict[str, Any]) -> None:
    def peer() -> None:
        with torch.no_grad(), FlopCounterMode(display=False):
            model(**example)

    net = netfold.wrap(model.eval(), example)
    jobs: list[Job] = [
        net.cost,
        lambda: netfold.wrap(model, example, record_training=False).cost(),
        lambda: netfold.wrap(model, example).cost(),
        peer,
    ]
    print(f"{name:<14}" + "".join(f"{1e3 * each:>16.1f}" for each in medians(jobs, 7)))


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.conv(x).relu()).tanh()


def query_times(nodes: int) -> dict[str, float]:
    model = nn.Sequential(*(Residual() for _ in range(nodes // 4)))
    net = netfold.wrap(model, torch.randn(1, 2, 2))
    queries: dict[str, Job] = {
        "find, with branches": lambda: net.find("_ [convolution activation, _?] add"),
        "blocks": net.blocks,
        "point_graph": net.point_graph,
        "point_graph, merged": lambda: net.point_graph(merge_fusable_chains=True),
        "insertion_points": net.insertion_points,
        "points by glob": lambda: net.insertion_points("*.conv"),
        "points by pattern": lambda: net.insertion_points(pattern="convolution relu"),
        "modules_of_type": lambda: net.modules_of_type("Conv1d"),
        "nodes_of": lambda: net.nodes_of(""),
        "in_weighted_layer": lambda: net.in_weighted_layer("0.conv"),
        "cost": net.cost,
    }
    return dict(zip(queries, medians([*queries.values()], 3), strict=True))


def main() -> None:
    llama_7b()
    columns = ("net.cost()", "with eval wrap", "with full wrap", "flop_counter")
    print(f"\n{'ms':<14}" + "".join(f"{column:>16}" for column in columns))
    for name in ("resnet50", "mobilenet_v2", "swin_t"):
        beside_flop_counter(
            name, torchvision.models.get_model(name), {"x": torch.randn(1, 3, 224, 224)}
        )
    bert = transformers.DistilBertModel(transformers.DistilBertConfig())
    beside_flop_counter("distilbert", bert, {"input_ids": torch.randint(1000, (1, 64))})

    small, large = query_times(10_000), query_times(100_000)
    print(f"\n{'ms':<22}{'10,000 nodes':>15}{'100,000 nodes':>15}")
    for name, duration in small.items():
        print(f"{name:<22}{1e3 * duration:>15.1f}{1e3 * large[name]:>15.1f}")


if __name__ == "__main__":
    main()
