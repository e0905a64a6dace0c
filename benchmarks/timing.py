"""Times jobs against each other, and measures their memory."""

import ctypes
import gc
import itertools
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Job = Callable[[], object]


def status_megabytes(key: str, process: int | str = "self") -> float:
    """0 for a process that has ended."""
    found = re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def seconds_and_megabytes(job: Job) -> tuple[float, float]:
    """One run's time, and how far it raises the resident memory at its peak."""
    gc.collect()
    # Memory that was freed earlier would otherwise be used again unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status_megabytes("VmRSS"), time.perf_counter()
    job()
    return time.perf_counter() - start, max(status_megabytes("VmHWM") - before, 0)


def medians(jobs: Sequence[Job], rounds: int, seconds: float = 0) -> list[float]:
    """Takes turns for at least that many rounds and that long. The jobs must be warm."""
    # The libraries' own objects would make each full collection cost as much as a forward.
    gc.collect()
    gc.freeze()
    times: list[list[float]] = [[] for _ in jobs]
    end = time.perf_counter() + seconds
    # The order changes, so that no side always inherits the caches of the same other.
    for done, order in enumerate(itertools.cycle(itertools.permutations(range(len(jobs))))):
        if done >= rounds and time.perf_counter() > end:
            break
        for side in order:
            start = time.perf_counter()
            jobs[side]()
            times[side].append(time.perf_counter() - start)
    gc.unfreeze()
    return [statistics.median(side) for side in times]


def warm_medians(jobs: Sequence[Job], rounds: int) -> list[float]:
    for job in jobs:
        job()
    return medians(jobs, rounds)


def burst_medians(jobs: Sequence[Job], seconds: float) -> list[float]:
    """For runtimes whose threads spin for a while after a call: the jobs take turns in bursts with
    a pause between them, and each runs for about `seconds` in all."""
    bursts, pause = 3, 0.21
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(bursts):
        for job, own in zip(jobs, times, strict=True):
            time.sleep(pause)
            if not own or min(own) < seconds:
                job()
            end = time.perf_counter() + seconds / bursts
            while (start := time.perf_counter()) < end:
                job()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
