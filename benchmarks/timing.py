"""Times several implementations of one workload, interleaved."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

Workload = Callable[[], object]


def make_argument_parser(
    description: str | None, hidden: int | None = None, batch_size: int | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hidden", type=int, default=hidden)
    parser.add_argument("--batch-size", type=int, default=batch_size)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    return parser


def measure_median_milliseconds(workloads: list[Workload], repeats: int, device: torch.device) -> list[float]:
    """Return each workload's median time. Runs are interleaved, so that drift affects all equally."""
    # With one CPU thread, CPU time equals wall time minus the delays caused by other processes.
    single_thread = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if single_thread else time.perf_counter
    times: list[list[float]] = [[] for _ in workloads]
    for _ in range(1 + repeats):
        for workload, durations in zip(workloads, times, strict=True):
            start = clock()
            workload()
            if device.type == "cuda":
                torch.cuda.synchronize()
            durations.append(1000 * (clock() - start))
    return [statistics.median(durations[1:]) for durations in times]  # the first round is a warm-up
