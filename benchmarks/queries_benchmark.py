"""Times graph queries against the graph's size, and a large model's cost on the meta device."""

import resource
import time

import torch
import transformers
from timing import Job, warm_medians
from torch import nn

import netfold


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
    return dict(zip(queries, warm_medians([*queries.values()], 3), strict=True))


def main() -> None:
    llama_7b()
    small, large = query_times(10_000), query_times(100_000)
    print(f"\n{'ms':<22}{'10,000 nodes':>15}{'100,000 nodes':>15}")
    for name, duration in small.items():
        print(f"{name:<22}{1e3 * duration:>15.1f}{1e3 * large[name]:>15.1f}")


if __name__ == "__main__":
    main()
