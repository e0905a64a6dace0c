"""The wide benchmark's rows that need a process of their own: C++ and the command-line tool.

Run as a script, it is the peer's side of the tool's rows.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy
import torch
from timing import status_megabytes, warm_medians
from wide_results import Result, Side
from workloads import WORKLOADS


def cpp_results(model: str) -> Iterator[Result]:
    lines = subprocess.check_output(["network_benchmark", model], text=True).splitlines()
    for line in lines[1:]:
        _, work, plain, ratio, megabytes = line.split("\t")
        sides = {"netfold": Side(float(ratio), float(megabytes))}
        yield Result(model, "C++", work.strip(), float(plain), sides)


def run_process(command: list[str | Path], plain: float) -> Side:
    """A child's own record of its peak memory starts from its parent's, so this watches it."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, status_megabytes("VmHWM", process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Side((time.perf_counter() - start) / plain, peak)


def tool_results(name: str, peers: bool, folder: Path) -> Iterator[Result]:
    workload = WORKLOADS[name]
    model, x = workload.make().eval(), workload.inputs(1)
    file, data, config = folder / "model.pt", folder / "data.npy", folder / "int8.json"
    torch.jit._script.script(model).save(file)
    numpy.save(data, workload.inputs(workload.samples).numpy())
    config.write_text(json.dumps({"compression": {"algorithm": "quantization"}}))
    (forward,) = warm_medians([lambda: model(x)], 15)
    inspect = ["inspect", file, "--input", "x".join(map(str, x.shape))]
    compress = ["compress", file, "--config", config, "--data", data, "--save", folder / "out"]
    for work, arguments, peer, plain in (
        ("cost", inspect, "flop_counter", forward),
        ("calibration", compress, "NNCF", forward * workload.samples),
    ):
        sides = {"netfold": run_process(["netfold", *arguments], plain)}
        if peers:
            sides[peer] = run_process([sys.executable, __file__, peer, name, data], plain)
        yield Result(name, "Tool", work, 1e3 * plain, sides)


@torch.no_grad()
def run_peer(peer: str, name: str, data: str) -> None:
    workload = WORKLOADS[name]
    model = workload.make().eval()
    if peer == "NNCF":
        from quantizers import with_nncf

        samples = torch.from_numpy(numpy.load(data)).split(1)
        with_nncf(model, [(each,) for each in samples], workload.transformer)
    else:
        from torch.utils.flop_counter import FlopCounterMode

        with FlopCounterMode(display=False):
            model(workload.inputs(1))


if __name__ == "__main__":
    run_peer(*sys.argv[1:])
