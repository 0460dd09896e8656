"""The cost of orchestration on each executor, beside Ray Tune with OptunaSearch.

python -m benchmarks.overhead [start] [small] [defaults] [reuse] [slots] [checkpoints] [--trials N ...]
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Measurement, time_bare_start, time_command, time_python_api, time_ray_tune
from benchmarks.trivial_task import SPACE
from orchestrator.execution.hardware import count_cpus

type Contender = Callable[[dict[str, Any]], Measurement]

CONTENDERS: dict[str, Contender] = {
    "Ray, command": time_command,
    "Ray, Python API": time_python_api,
    "Local, command": partial(time_command, executor="local"),
    "Local, Python API": partial(time_python_api, executor="local"),
}
ARM_COUNT = 4
REPEAT_COUNT = 3


def build_study(task: str, **keys: Any) -> dict[str, Any]:
    return {
        "task": f"benchmarks.{task.lower()}_task:{task}",
        "objective": {"metric": "loss", "mode": "min"},
        "space": SPACE,
        "final": {"seeds": 1},
        **keys,
    }


def record_epochs(contender: Contender, seconds: float, **keys: Any) -> tuple[Measurement, list[list[float]]]:
    """Also return the start and end time of each epoch."""
    with tempfile.NamedTemporaryFile() as log:
        measurement = contender(build_study("Sleeping", config={"seconds": seconds, "log": log.name}, **keys))
        return measurement, [json.loads(line) for line in Path(log.name).read_text().splitlines()]


def compute_medians(measure_round: Callable[[], list[float]]) -> list[float]:
    rounds = [measure_round() for _ in range(REPEAT_COUNT)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def format_speedups(reference_seconds: float, durations: list[float]) -> list[str]:
    cells = (f"{seconds:.1f} s ({reference_seconds / seconds:.1f}×)" for seconds in durations)
    return [f"{reference_seconds:.1f} s", *cells]


def time_first_epoch(contender: Contender) -> float:
    measurement, epochs = record_epochs(contender, 0, search={"trials": 2})
    return min(start for start, _ in epochs) - measurement.start_time


def compare_start(_: int) -> list[str]:
    bare, *durations = compute_medians(
        lambda: [time_bare_start(), *map(time_first_epoch, CONTENDERS.values())]
    )
    cells = (f"{seconds:.1f} s ({seconds - bare:+.1f} s)" for seconds in durations)
    return ["Command to first epoch", "a bare `ray.init` and `import torch`", f"{bare:.1f} s", *cells]


def compare_executors(trial_count: int) -> list[str]:
    study = build_study("Trivial", search={"trials": trial_count})
    durations = compute_medians(lambda: [contender(study).seconds for contender in CONTENDERS.values()])
    return [
        f"{trial_count:,} trivial trials",
        "the command on Ray",
        *format_speedups(durations[0], durations),
    ]


def compare_throughput(trial_count: int, reuse_actors: bool = False) -> list[str]:
    study = build_study("Trivial", search={"trials": trial_count})
    peer_seconds = time_ray_tune(study, reuse_actors=reuse_actors).seconds
    durations = [contender(study).seconds for contender in CONTENDERS.values()]
    peer = "Ray Tune with `reuse_actors`" if reuse_actors else "Ray Tune at its defaults"
    return [f"{trial_count:,} trivial trials", peer, *format_speedups(peer_seconds, durations)]


def measure_idle_fraction(contender: Contender, trial_count: int, epoch_count: int) -> float:
    """Return the fraction of slot time outside the task's epochs, from the first epoch to the last."""
    _, epochs = record_epochs(
        contender,
        1 / epoch_count,
        epochs=epoch_count,
        vary={"arm": list(range(ARM_COUNT))},
        search={"trials": trial_count // ARM_COUNT, "pruner": "none"},
    )
    duration = max(end for _, end in epochs) - min(start for start, _ in epochs)
    return 1 - sum(end - start for start, end in epochs) / (duration * count_cpus())


def compare_slot_time(trial_count: int, epoch_count: int) -> list[str]:
    contenders = [partial(time_ray_tune, reuse_actors=True), *CONTENDERS.values()]
    cells = (f"{measure_idle_fraction(contender, trial_count, epoch_count):.1%}" for contender in contenders)
    workload = f"Slot time outside the task, {trial_count:,} trials of {epoch_count} × {1 / epoch_count:g} s"
    return [workload, "Ray Tune with `reuse_actors`", *cells]


# Each comparison, with its default trial counts.
COMPARISONS: dict[str, tuple[Callable[[int], list[str]], list[int]]] = {
    "start": (compare_start, [0]),
    "small": (compare_executors, [4]),
    "defaults": (compare_throughput, [200]),
    "reuse": (partial(compare_throughput, reuse_actors=True), [100, 1000]),
    "slots": (partial(compare_slot_time, epoch_count=1), [120]),
    "checkpoints": (partial(compare_slot_time, epoch_count=4), [120]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(COMPARISONS)}")
    parser.add_argument("--trials", type=int, nargs="+", help="replaces each comparison's trial counts")
    options = parser.parse_args()
    headings = ["Workload", "Reference", "Its figure", *CONTENDERS]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name in options.names or COMPARISONS:
        compare, trial_counts = COMPARISONS[name]
        for trial_count in options.trials or trial_counts:
            print(f"| {' | '.join(compare(trial_count))} |", flush=True)


if __name__ == "__main__":
    main()
