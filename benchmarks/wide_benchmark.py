"""Times each feature through each interface, beside the fastest peer, with its memory.

docs/performance.md says what each row does. `./dev peers` installs the peers.
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import wide_results
from quantizers import Method, installed_methods
from timing import burst_medians, medians, seconds_and_megabytes, warm_medians
from wide_processes import cpp_results, tool_results
from wide_results import Result, Side
from wide_rows import Row, int8_rows, pruning_rows, script_rows, tracing_rows
from workloads import WORKLOADS

PARTS = ["tracing", "int8", "pruning", "script", "cpp", "tool"]
FEWEST_ROUNDS = 5


def measure(model: str, row: Row, seconds: float) -> Result:
    sides = {"netfold": row.ours, **row.peers}
    jobs = [row.plain, *sides.values()]
    if row.timed == "once":
        # The plain time is the mean of one before the sides and one after.
        before = seconds_and_megabytes(row.plain)[0]
        times, memory = zip(*map(seconds_and_megabytes, sides.values()), strict=True)
        plain = (before + medians([row.plain], 1)[0]) / 2
        plain = warm_medians([row.plain], FEWEST_ROUNDS)[0] if plain < seconds / 5 else plain
    else:
        for job in jobs:
            job()
        memory = tuple(seconds_and_megabytes(job)[1] for job in sides.values())
        in_bursts = row.timed == "in bursts"
        plain, *others = (
            burst_medians(jobs, seconds / 2) if in_bursts else medians(jobs, FEWEST_ROUNDS, seconds)
        )
        times = tuple(others)
    figures = [Side(time / plain, used) for time, used in zip(times, memory, strict=True)]
    return Result(
        model, row.interface, row.work, 1e3 * plain, dict(zip(sides, figures, strict=True))
    )


def results_for(
    name: str, methods: dict[str, Method], folder: Path, args: argparse.Namespace
) -> Iterator[Result]:
    workload, peers = WORKLOADS[name], "NNCF" in methods
    quantizers = methods if workload.peers_calibrate else {"netfold": methods["netfold"]}
    # More samples change only calibration.
    only_calibrates = workload.samples > 100
    in_process: dict[str, Callable[[], Iterator[Row]]] = {
        "tracing": lambda: tracing_rows(workload, peers),
        "int8": lambda: int8_rows(workload, quantizers, folder),
        "pruning": lambda: iter(()) if workload.recurrent else pruning_rows(workload, peers),
        "script": lambda: script_rows(workload, methods["netfold"]),
    }
    for part in args.parts:
        torch.manual_seed(0)
        if only_calibrates:
            if part == "int8":
                yield measure(name, next(int8_rows(workload, quantizers, folder)), args.seconds)
        elif part in in_process:
            yield from (measure(name, row, args.seconds) for row in in_process[part]())
        elif part == "cpp":
            yield from cpp_results(name)
        elif workload.tool:
            yield from tool_results(name, peers, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--alone", action="store_true", help="leave the Python peers out")
    parser.add_argument("--seconds", type=float, default=1.5, help="the least time for each row")
    parser.add_argument(
        "--output",
        type=Path,
        help="a folder whose results.jsonl is added to, and turned into table.md and chart.png",
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    methods = installed_methods()
    if args.alone:
        methods = {"netfold": methods["netfold"]}
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n{wide_results.HEADING}")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in args.models:
            for result in results_for(name, methods, Path(folder), args):
                print(result, flush=True)
                if args.output:
                    wide_results.append_to(args.output / "results.jsonl", result)
    if args.output:
        results = wide_results.read(args.output / "results.jsonl")
        (args.output / "table.md").write_text(wide_results.markdown(results, list(WORKLOADS)))
        wide_results.draw(results, args.output / "chart.png")


if __name__ == "__main__":
    main()
