"""The SearchStrategy contract, on every implementation."""

import random
import subprocess
import sys

import pytest

from orchestrator.base.config_values import to_canonical_json
from orchestrator.planning.jobs import Record
from orchestrator.planning.search.factory import STRATEGIES, create_search_strategy
from tests.planning.simulation import build_study, simulate_job

# Finite, since grid search requires it, and conditional.
SPACE = {"x": [1, 0, 3], "y": {"low": -1.0, "high": 2.0, "step": 0.5, "when": {"x": [0, 1]}}}
TRIAL_COUNT = 15
PARALLEL = 3


@pytest.fixture(params=STRATEGIES)
def create_strategy(request):
    def create_from_records(records=(), **overrides):
        search = {"sampler": request.param, "trials": TRIAL_COUNT, "parallel": PARALLEL}
        defaults = {"epochs": 5, "space": SPACE, "config": {"failures": 0.2}, "search": search}
        study = build_study(**defaults | overrides)
        strategy = create_search_strategy(study.cells[0], study)
        for record in records:
            strategy.record_result(record)
        return strategy

    return create_from_records


def run_search(strategy, rng=None, simulate_job=simulate_job):
    """Return the suggested jobs. With `rng`, jobs run concurrently and finish in random order."""
    jobs, running = [], []
    while not strategy.is_finished:
        while (rng or not running) and (job := strategy.suggest_job()):
            jobs.append(job)
            running.append(job)
        strategy.record_result(simulate_job(running.pop(rng.randrange(len(running)) if rng else 0)))
    return jobs


def simulate_failure(job):
    return Record(trial=job.trial, status="failed", error="simulated failure")


def test_search_spends_budget_on_distinct_points_of_space(create_strategy):
    strategy = create_strategy()
    jobs = run_search(strategy)
    points = build_study(space=SPACE).cells[0].space.iter_points()
    assert sorted(to_canonical_json(job.trial.params) for job in jobs) == sorted(
        map(to_canonical_json, points)
    )
    assert [job.trial.number for job in jobs] == list(range(TRIAL_COUNT))
    assert {(job.trial.phase, job.selection_index) for job in jobs} == {("search", None)}
    assert strategy.suggest_job() is None and not strategy.is_blocked and not strategy.is_aborted


@pytest.mark.parametrize("seed", range(3))
def test_jobs_and_records_are_independent_of_completion_order(create_strategy, seed):
    sequential, concurrent = create_strategy(), create_strategy()
    assert run_search(concurrent, random.Random(seed)) == run_search(sequential)
    assert concurrent.sorted_records == sequential.sorted_records


@pytest.mark.parametrize("record_count", [1, 7, TRIAL_COUNT])
def test_resumed_search_suggests_only_remaining_jobs(create_strategy, record_count):
    jobs = run_search(create_strategy())
    records = [simulate_job(job) for job in reversed(jobs[:record_count])]
    assert run_search(create_strategy(records)) == jobs[record_count:]


def test_pending_retry_is_suggested_with_stored_params(create_strategy):
    first_job, *_, last_job = run_search(create_strategy())
    stored_trial = first_job.trial.model_copy(update={"params": last_job.trial.params})
    strategy = create_strategy([Record(trial=stored_trial, status="failed", retry_pending=True)])
    assert not strategy.records
    assert strategy.suggest_job().trial.params == last_job.trial.params


def test_search_is_blocked_until_oldest_running_job_finishes(create_strategy):
    strategy = create_strategy()
    oldest_job, *later_jobs = iter(strategy.suggest_job, None)
    assert len(later_jobs) == PARALLEL - 1
    for job in later_jobs:
        strategy.record_result(simulate_job(job))
    assert strategy.is_blocked and not strategy.is_finished and strategy.suggest_job() is None
    strategy.record_result(simulate_job(oldest_job))
    assert not strategy.is_blocked
    assert len(list(iter(strategy.suggest_job, None))) == PARALLEL


def create_complete_search(sampler, space, records=()):
    study = build_study(space=space, search={"sampler": sampler, "trials": 100_000})
    strategy = create_search_strategy(study.cells[0], study)
    for record in records:
        strategy.record_result(record)
    return strategy


def build_partial_trainer(is_valid):
    return lambda job: simulate_job(job) if is_valid(**job.config) else simulate_failure(job)


@pytest.mark.parametrize("sampler", STRATEGIES)
def test_search_aborts_after_same_trials_under_any_timing_if_task_always_fails(sampler):
    space = {key: list(range(6)) for key in "xyz"}
    strategy = create_complete_search(sampler, space)
    jobs = run_search(strategy, simulate_job=simulate_failure)
    assert len(jobs) == (64 if sampler == "grid" else 32)
    assert strategy.is_aborted and not strategy.is_blocked
    assert strategy.suggest_job() is None and strategy.rank_trials() == []
    assert run_search(create_complete_search(sampler, space), random.Random(0), simulate_failure) == jobs


@pytest.mark.parametrize("sampler", STRATEGIES)
@pytest.mark.parametrize(
    ("is_valid", "expected_params"),
    [
        (lambda x, y: x % y == 0, {"x": 50, "y": 2}),
        (lambda x, y: (x, y) == (96, 2), {"x": 96, "y": 2}),
    ],
)
def test_search_finds_best_valid_point_after_initial_failures(sampler, is_valid, expected_params):
    strategy = create_complete_search(sampler, {"x": [50, 64, 96], "y": [3, 4, 6, 7, 8, 2]})
    run_search(strategy, simulate_job=build_partial_trainer(is_valid))
    assert strategy.rank_trials()[0].trial.params == expected_params


def test_grid_whose_only_valid_choice_is_last_is_completed_under_any_timing():
    space, train = {"x": list(range(10)), "y": list(range(10))}, build_partial_trainer(lambda x, y: x == 9)
    strategy = create_complete_search("grid", space)
    jobs = run_search(strategy, simulate_job=train)
    assert len({to_canonical_json(job.config) for job in jobs}) == 100
    assert strategy.rank_trials()[0].trial.params == {"x": 9, "y": 1}
    assert run_search(create_complete_search("grid", space), random.Random(0), train) == jobs
    resumed = create_complete_search("grid", space, map(train, jobs[:40] + jobs[45:50]))
    assert run_search(resumed, simulate_job=train) == jobs[40:45] + jobs[50:]


@pytest.mark.parametrize("sampler", ["grid", "random"])
def test_first_success_unblocks_every_trial_of_nonadaptive_search(sampler):
    strategy = create_complete_search(sampler, {"x": {"low": 1, "high": 80}})
    first_jobs = list(iter(strategy.suggest_job, None))
    assert len(first_jobs) == 32 and strategy.is_blocked
    strategy.record_result(simulate_job(first_jobs[-1]))
    assert len(list(iter(strategy.suggest_job, None))) == 48


def test_ranking_excludes_pruned_and_failed_trials(create_strategy):
    strategy = create_strategy()
    run_search(strategy)
    records = strategy.sorted_records
    assert {record.status for record in records} == {"complete", "pruned", "failed"}
    complete_records = [record for record in records if record.status == "complete"]
    assert strategy.rank_trials() == sorted(complete_records, key=lambda record: record.score)


def test_ranking_is_descending_if_mode_is_max(create_strategy):
    records = list(map(simulate_job, run_search(create_strategy())))
    maximizing = create_strategy(records, objective={"metric": "loss", "mode": "max"})
    assert maximizing.rank_trials() == create_strategy(records).rank_trials()[::-1]


def test_optuna_is_imported_only_for_sampling():
    script = f"""
import sys
from orchestrator.planning.plan import Plan
from orchestrator.study.loader import load_study

spec = {{"task": "toy:Toy", "objective": {{"metric": "loss", "mode": "min"}}, "epochs": 1, "space": {SPACE}}}
plans = {{}}
for sampler in {list(STRATEGIES)}:
    plans[sampler] = Plan(load_study(spec | {{"search": {{"sampler": sampler}}}}).study)
assert plans["grid"].suggest_job() and not any(plan.is_finished for plan in plans.values())
assert "optuna" not in sys.modules
assert plans["tpe"].suggest_job() and "optuna" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
