"""Runs a plan with simulated training, without Ray or a task."""

import math
import random

from orchestrator.base.config_values import to_canonical_json
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import Plan
from orchestrator.study.loader import load_study
from tests.support import BASE_STUDY


def build_study(**overrides):
    return load_study(BASE_STUDY | overrides).study


def simulate_job(job):
    """Return a record whose curve depends only on the config and the seed, pruned by `job.cutoffs`."""
    config = job.config
    rng = random.Random(to_canonical_json([config, job.trial.seed]))
    if rng.random() < config.get("failures", 0):
        return Record(trial=job.trial, status="failed", error="simulated failure")
    min_loss = sum((value - 1) ** 2 for key, value in config.items() if key in "xyz")
    curve, status = [], "complete"
    for epoch in range(1, job.epochs + 1):
        curve.append(min_loss + 1 / epoch + config.get("noise", 0.1) * rng.random())
        if min(curve) > job.cutoffs.get(epoch, math.inf):
            status = "pruned"
            break
    test = None if job.selection_index is None else {"loss": min(curve)}
    best_epoch = curve.index(min(curve)) + 1
    return Record(
        trial=job.trial,
        status=status,
        curve=curve,
        best_epoch=best_epoch,
        validation={"loss": min(curve)},
        test=test,
    )


def run_plan(study, records=(), *, slot_count=1, rng=None, max_jobs=math.inf, train=simulate_job, test=True):
    """Run the plan, and return it with the new records. `rng` picks the running job that finishes next."""
    plan, running, new_records = Plan(study, records, test=test), [], []
    while len(new_records) < max_jobs and (running or not plan.is_finished):
        if plan.is_selection_complete:
            plan.selection_index = 0
        while len(running) < slot_count and (job := plan.suggest_job()):
            running.append(job)
        new_records.append(train(running.pop(rng.randrange(len(running)) if rng else 0)))
        plan.record_result(new_records[-1])
    return plan, new_records
