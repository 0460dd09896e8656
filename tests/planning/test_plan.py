import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.utilisation import LOW_VARIANCE, simulate_utilisation
from orchestrator.base.config_values import to_canonical_json
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import Plan
from tests.planning.simulation import build_study, run_plan, simulate_job

RANGE = {"low": -3.0, "high": 3.0}
SPACES = [
    {"x": RANGE, "y": [0, 1, 2], "z": RANGE | {"when": {"y": [1]}}},
    {"x": {"low": 1, "high": 30, "log": True}, "w": [[0], {"a": 1}, None]},
    {"x": [0, 1, 2], "y": {"low": 0.0, "high": 1.0, "step": 0.5, "when": {"x": [1, 2]}}},
]


@st.composite
def generate_study_specs(draw):
    search = {
        "trials": draw(st.integers(1, 12)),
        "replicates": draw(st.integers(1, 3)),
        "sampler": draw(st.sampled_from(["auto", "tpe", "random"])),
        "pruner": draw(st.sampled_from(["median", "halving", "none"])),
        "parallel": draw(st.integers(1, 5)),
    }
    return {
        "epochs": 5,
        "space": draw(st.sampled_from(SPACES)),
        "search": search,
        "select": draw(st.sampled_from([None, {"top": 2, "seeds": 2}])),
        "final": {"seeds": draw(st.integers(2, 3))},
        "arms": {
            "a": {"config": {"failures": draw(st.sampled_from([0, 0.3, 0.8]))}},
            "b": {"reuse": "a", "config": {"x": 1}},
            "c": {"space": None},
        },
    }


def collect_results(plan):
    """Return the inputs of the tables."""
    results = {}
    for name, cell in plan.cells.items():
        records = cell.search_records + cell.select_records + cell.final_records
        results[name] = (
            [(selected.params, selected.reason) for selected in cell.selected_configs],
            [record.model_dump() for record in records],
        )
    return results


@given(generate_study_specs(), st.integers(0, 2**32))
def test_results_are_independent_of_completion_order_slot_count_and_restarts(study_spec, seed):
    study, rng = build_study(**study_spec), random.Random(seed)
    records, plan = [], None
    while not (plan and plan.is_finished):
        rng.shuffle(records)
        plan, new_records = run_plan(
            study, records, slot_count=rng.randint(1, 9), rng=rng, max_jobs=rng.randint(1, 9)
        )
        records += [Record.model_validate_json(record.model_dump_json()) for record in new_records]
    assert collect_results(plan) == collect_results(run_plan(study)[0])
    assert max(Counter(record.trial.key for record in records).values()) == 1
    suggested_params = [
        to_canonical_json([record.trial.replicate, record.trial.params])
        for record in records
        if record.trial.phase == "search"
    ]
    assert len(suggested_params) == len(set(suggested_params))


def test_extended_budget_matches_single_run_without_repeating_trials():
    def build_budget_study(trial_count, seed_count):
        return build_study(
            epochs=5, space=SPACES[0], search={"trials": trial_count}, final={"seeds": seed_count}
        )

    _, initial_records = run_plan(build_budget_study(9, 2))
    extended_plan, new_records = run_plan(build_budget_study(20, 3), initial_records)
    assert [record.trial.number for record in new_records if record.trial.phase == "search"] == list(
        range(9, 20)
    )
    assert collect_results(extended_plan) == collect_results(run_plan(build_budget_study(20, 3))[0])


def test_seeds_are_disjoint_across_phases_and_equal_across_arms():
    _, records = run_plan(build_study(space={"x": RANGE}, select={}, seed=7, arms={"a": {}, "b": {}}))
    seeds = {
        (arm, phase): {
            record.trial.seed for record in records if (record.trial.arm, record.trial.phase) == (arm, phase)
        }
        for arm in "ab"
        for phase in ("search", "select", "final")
    }
    assert [len(seeds["a", phase]) for phase in ("search", "select", "final")] == [1, 2, 5]
    assert all(seeds["a", phase] == seeds["b", phase] for _, phase in seeds)
    assert len(set().union(*seeds.values())) == 8


def test_final_jobs_wait_for_published_selection():
    plan = Plan(build_study(space={"x": [0, 1]}, arms={"a": {}, "plain": {"space": None}}))
    jobs = list(iter(plan.suggest_job, None))
    assert [job.trial.phase for job in jobs] == ["search", "search"] and not plan.is_selection_complete
    for job in jobs:
        plan.record_result(simulate_job(job))
    assert plan.is_selection_complete and plan.suggest_job() is None


@pytest.mark.parametrize(
    ("search", "expected_job_count"), [({"parallel": 3}, 3), ({"sampler": "random", "pruner": "none"}, 16)]
)
def test_parallel_limits_only_adaptive_searches(search, expected_job_count):
    plan = Plan(build_study(epochs=3, space={"x": RANGE}, search=search))
    assert len(list(iter(plan.suggest_job, None))) == expected_job_count
    assert plan.is_blocked == (expected_job_count == 3)


def build_fake_trainer(get_score):
    def train(job):
        value = get_score(job.trial)
        if value is None:
            return Record(trial=job.trial, status="failed", error="simulated failure")
        return Record(trial=job.trial, status="complete", curve=[value], best_epoch=1, test={})

    return train


@pytest.mark.parametrize(("mode", "expected_number"), [("min", 1), ("max", 0)])
def test_selection_breaks_ties_by_lowest_trial_number(mode, expected_number):
    study = build_study(space={"x": [0, 1, 2, 3]}, objective={"metric": "loss", "mode": mode})
    plan, _ = run_plan(
        study,
        train=build_fake_trainer(lambda trial: [2, 1, 1, 2][trial.number]),
        slot_count=4,
        rng=random.Random(1),
    )
    assert plan.cells["default"].selected_configs[0].number == expected_number


def test_select_ranks_by_rerun_scores_and_excludes_candidates_with_failed_seed():
    def get_score(trial):
        if trial.phase == "search":
            return [0, 1, 100, 200][trial.number]
        return [None if trial.seed % 2 else 0, 6, 5, 0][trial.number]

    plan, _ = run_plan(
        build_study(space={"x": [0, 1, 2, 3]}, select={"top": 3}), train=build_fake_trainer(get_score)
    )
    assert plan.cells["default"].selected_configs[0].params == {"x": 2}


def test_no_candidate_is_selected_if_each_has_failed_seed():
    def get_score(trial):
        return None if trial.phase == "select" and trial.seed % 2 else trial.number

    study = build_study(space={"x": [0, 1]}, select={})
    plan, _ = run_plan(study, train=build_fake_trainer(get_score))
    assert plan.cells["default"].selected_configs[0].params is None


@pytest.mark.parametrize(("failure_count", "is_aborted"), [(31, False), (32, True)])
def test_arm_is_aborted_if_first_32_trials_fail(failure_count, is_aborted):
    study = build_study(space={"x": RANGE}, search={"trials": 34}, arms={"a": {}, "b": {"reuse": "a"}})
    plan, records = run_plan(
        study, train=build_fake_trainer(lambda trial: None if trial.number < failure_count else 1)
    )
    assert [cell.selected_configs[0].params is None for cell in plan.cells.values()] == [is_aborted] * 2
    assert len(records) == (32 if is_aborted else 34 + 2 * 5)


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_search_exhausts_finite_space_without_duplicates(sampler):
    study = build_study(
        space={"x": [0, 1, 2, 3], "y": {"low": 1, "high": 6}}, search={"trials": 99, "sampler": sampler}
    )
    suggested_params = [
        (record.trial.params["x"], record.trial.params["y"])
        for record in run_plan(study)[1]
        if record.trial.phase == "search"
    ]
    assert sorted(suggested_params) == [(x, y) for x in range(4) for y in range(1, 7)]


def test_utilisation_of_1000_slots_exceeds_90_percent_if_parallel_is_twice_slot_count():
    utilisation = simulate_utilisation(
        slot_count=1000, arm_count=10, parallel=200, trial_count=600, workload=LOW_VARIANCE
    )
    assert utilisation > 0.9


def test_final_jobs_start_in_descending_duration():
    seconds = {"fast": 1, "slow": 5, "medium": 2}
    arms = {name: {} for name in seconds} | {"longer": {"reuse": "fast", "epochs": 3}}
    study = build_study(space={"x": [0, 1]}, final={"seeds": 2}, arms=arms)

    def simulate_timed_job(job):
        return simulate_job(job).model_copy(update={"seconds": seconds.get(job.trial.arm, 0)})

    final_arms = [
        record.trial.arm
        for record in run_plan(study, train=simulate_timed_job)[1]
        if record.trial.phase == "final"
    ]
    assert final_arms == ["slow", "slow", "longer", "longer", "medium", "medium", "fast", "fast"]
