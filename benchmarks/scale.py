"""Time and memory against the number of trivial trials, and the cost of a TPE suggestion.

python -m benchmarks.scale --trials 1000 10000
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks import trivial_task
from benchmarks.trivial_task import SPACE
from orchestrator.planning.plan import Plan
from tests.planning.simulation import build_study, run_plan
from tests.support import Project


def time_whole_run(trials: int) -> tuple[float, float]:
    """Return the seconds, and the peak MiB of the command and its Ray driver together."""
    with tempfile.TemporaryDirectory() as directory:
        project = Project(directory).write_study(
            task=f"{trivial_task.__file__}:Trivial",
            space=SPACE,
            search={"trials": trials, "sampler": "random"},
        )
        start, peak = time.monotonic(), 0
        command = [sys.executable, "-m", "orchestrator", "run", "study.yaml", "--no-dashboard"]
        process = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(member.memory_info().rss for member in [process, *process.children()]))
            time.sleep(0.25)
        seconds = time.monotonic() - start
        assert process.returncode == 0 and len(project.read_rows("trials")) == trials + 5
    return seconds, peak / 2**20


def time_suggestion(trials: int) -> float:
    """Return the milliseconds of one TPE suggestion after `trials` results."""
    _, history = run_plan(
        build_study(space=SPACE, search={"trials": trials, "sampler": "random"}), max_jobs=trials
    )
    plan = Plan(
        build_study(space=SPACE, search={"trials": trials + 11, "sampler": "tpe", "parallel": 11}), history
    )
    plan.suggest_job()  # also rebuilds the history
    start = time.perf_counter()
    jobs = list(iter(plan.suggest_job, None))
    return (time.perf_counter() - start) / len(jobs) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[10, 1000, 10000])
    print("| trials | whole run, random sampler | peak memory | one TPE suggestion |\n|---|---|---|---|")
    for trials in parser.parse_args().trials:
        seconds, memory = time_whole_run(trials)
        print(
            f"| {trials:,} | {seconds:.1f} s | {memory:.0f} MiB | {time_suggestion(trials):.1f} ms |",
            flush=True,
        )


if __name__ == "__main__":
    main()
