import numpy as np
import pytest

from orchestrator.commands.progress.wall_time import estimate_wall_seconds
from orchestrator.commands.progress.workload import RunDurations, count_remaining_work
from orchestrator.planning import seeds
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import Plan
from orchestrator.planning.search.sampling import _derive_seed
from orchestrator.study.limits import MAX_SEEDS
from tests.planning.simulation import build_study, run_plan, simulate_job
from tests.planning.test_plan import collect_results


def build_replicated_study(replicate_count, seed_count, **keys):
    settings = {
        "epochs": 3,
        "space": {"x": {"low": -3.0, "high": 3.0}},
        "search": {"trials": 6, "parallel": 2, "replicates": replicate_count},
        "final": {"seeds": seed_count},
    }
    return build_study(**settings | keys)


def list_trials(records, phase, arm="default"):
    return [record.trial for record in records if (record.trial.phase, record.trial.arm) == (phase, arm)]


def test_seeds_of_all_phases_and_searches_are_disjoint_up_to_limits():
    study_seed = 2**32 - 1
    # Each of these starts a block of at most MAX_SEEDS consecutive seeds, except for a search seed.
    blocks = [(seeds.get_final_seeds(study_seed, 1)[0], MAX_SEEDS)]
    for replicate in range(MAX_SEEDS):
        blocks.append((seeds.get_search_seed(study_seed, replicate), 1))
        blocks.append((seeds.get_select_seeds(study_seed, 1, replicate)[0], MAX_SEEDS))
    starts, lengths = np.array(sorted(blocks)).T
    assert all(np.diff(starts, append=starts[0] + 2**31) >= lengths)


def test_first_search_has_released_sampler_seed():
    assert _derive_seed(2**32 - 1, 0, 5, 2) == np.random.SeedSequence([2**32 - 1, 5, 2]).generate_state(1)[0]


def test_each_final_seed_trains_best_trial_of_its_own_search():
    arms = {"a": {}, "b": {"reuse": "a", "config": {"noise": 0.2}}}
    _, records = run_plan(build_replicated_study(3, 5, arms=arms))
    complete = [item for item in records if item.trial.phase == "search" and item.status == "complete"]
    best_params = [
        min(
            (item for item in complete if item.trial.replicate == index), key=lambda item: item.score
        ).trial.params
        for index in range(3)
    ]
    assert len(set(map(str, best_params))) == 3
    for arm in arms:
        trials = list_trials(records, "final", arm)
        assert [trial.seed for trial in trials] == [1, 2, 3, 4, 5]
        assert [trial.params for trial in trials] == [*best_params, *best_params[:2]]


def test_streams_differ_between_searches_and_are_equal_between_arms():
    arms = {"a": {}, "b": {"config": {"y": 5}}}
    _, records = run_plan(build_replicated_study(3, 3, arms=arms))
    a, b = (
        sorted(
            (trial.seed, trial.params["x"])
            for trial in list_trials(records, "search", arm)
            if trial.number < 4
        )
        for arm in arms
    )
    assert a == b and len({seed for seed, _ in a}) == 3 and len({x for _, x in a}) == 12


def test_final_jobs_wait_for_last_search():
    plan = Plan(build_replicated_study(2, 2, space={"x": [0, 1]}))
    *jobs, last_job = iter(plan.suggest_job, None)
    for job in jobs:
        plan.record_result(simulate_job(job))
    assert not plan.is_selection_complete and not plan.cells["default"].final_trials
    plan.record_result(simulate_job(last_job))
    assert plan.is_selection_complete


@pytest.mark.parametrize(
    ("old_counts", "new_counts", "expected_replicates", "expected_seeds"),
    [
        ((1, 4), (3, 4), {1, 2}, [2, 3]),
        ((2, 2), (4, 4), {2, 3}, [3, 4]),
        ((2, 2), (2, 4), set(), [3, 4]),
        ((5, 2), (5, 3), {2}, [3]),
        ((3, 4), (2, 4), set(), [3, 4]),
    ],
)
def test_changed_counts_train_only_new_runs_and_match_new_run(
    old_counts, new_counts, expected_replicates, expected_seeds
):
    _, old_records = run_plan(build_replicated_study(*old_counts, select={}))
    study = build_replicated_study(*new_counts, select={})
    plan, records = run_plan(study, old_records)
    assert {item.trial.replicate for item in records if item.trial.phase != "final"} == expected_replicates
    assert [trial.seed for trial in list_trials(records, "final")] == expected_seeds
    assert collect_results(plan) == collect_results(run_plan(study)[0])


def test_search_without_result_omits_only_its_own_final_seeds():
    def fail_second_search(job):
        if job.trial.replicate == 1:
            return Record(trial=job.trial, status="failed", error="simulated failure")
        return simulate_job(job)

    plan, records = run_plan(build_replicated_study(3, 5), train=fail_second_search)
    assert plan.is_finished and [trial.seed for trial in list_trials(records, "final")] == [1, 3, 4]


@pytest.mark.parametrize("test", [True, False])
def test_remaining_work_equals_number_of_jobs_left(test):
    arms = {"a": {}, "b": {"reuse": "a"}, "c": {"space": None}, "d": {"search": {"replicates": 2}}}
    study = build_replicated_study(3, 4, arms=arms, select={})
    _, records = run_plan(study, test=test)
    for count in range(0, len(records), 7):
        plan = Plan(study, records[:count], test=test)
        works = [count_remaining_work(cell_plan, plan) for cell_plan in plan.cells.values()]
        assert sum(work.run_count for work in works) == len(records) - count


@pytest.mark.parametrize(("slot_count", "expected_seconds"), [(100, 3 + 1), (3, 6 + 1)])
def test_wall_time_estimate_runs_searches_concurrently(slot_count, expected_seconds):
    plan = Plan(build_replicated_study(3, 3))  # each search takes 3 rounds of 2 trials
    seconds = estimate_wall_seconds(plan, {"default": RunDurations(1, 1, 1)}, {"default": slot_count})
    assert seconds == expected_seconds
