"""Slot utilisation of the planner, on a simulated clock with variable trial durations.

python -m benchmarks.utilisation --slots 1000 --arms 10
"""

import argparse
import heapq
import random
from itertools import count

from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import Plan
from tests.planning.simulation import build_study, simulate_job

EPOCHS = 10
# The standard deviation of the log epoch duration, and `search.grace`.
LOW_VARIANCE = (0.2, 9)  # the central 95% of the durations span 2.2×
HIGH_VARIANCE = (0.5, 1)  # they span 7× without pruning, which may stop a trial after epoch 1


def simulate_utilisation(
    slot_count: int, arm_count: int, parallel: int, trial_count: int, workload: tuple[float, int]
) -> float:
    """Return the mean fraction of busy slots, while enough trials are pending to fill every slot."""
    log_std, grace = workload
    study = build_study(
        epochs=EPOCHS,
        config={"noise": 2.0},
        space={"x": {"low": -1.0, "high": 3.0}},
        arms={f"arm {index}": {"config": {"arm": index}} for index in range(arm_count)},
        search={"trials": trial_count, "sampler": "random", "grace": grace, "parallel": parallel},
    )
    plan, rng, sequence_numbers = Plan(study), random.Random(0), count()
    running: list[tuple[float, int, Record]] = []
    now, busy_seconds, pending_count = 0.0, 0.0, arm_count * trial_count
    while True:
        while len(running) < slot_count and (job := plan.suggest_job()):
            record = simulate_job(job)
            seconds = len(record.curve) * rng.lognormvariate(0, log_std)
            heapq.heappush(running, (now + seconds, next(sequence_numbers), record))
            pending_count -= 1
        if pending_count < slot_count and now:
            return busy_seconds / (now * slot_count)
        busy_seconds += len(running) * (running[0][0] - now)
        now, _, record = heapq.heappop(running)
        plan.record_result(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--arms", type=int, default=10)
    parser.add_argument("--trials", type=int, default=3000, help="per arm")
    options = parser.parse_args()
    print("| search.parallel | times an arm's slots | mild | harsh |\n|---|---|---|---|")
    for factor in (1, 2, 4, 8):
        parallel = factor * options.slots // options.arms
        low, high = (
            simulate_utilisation(options.slots, options.arms, parallel, options.trials, workload)
            for workload in (LOW_VARIANCE, HIGH_VARIANCE)
        )
        print(f"| {parallel} | {factor} | {low:.1%} | {high:.1%} |", flush=True)


if __name__ == "__main__":
    main()
