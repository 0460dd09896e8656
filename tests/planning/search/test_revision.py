import random

import pytest

from orchestrator.base.config_values import to_canonical_json
from orchestrator.planning.search.revision import build_revision, recover_params
from tests.planning.simulation import build_study, run_plan


def revise_study(old_study, records, **keys):
    study = build_study(**keys)
    [cell], search_records = study.cells, [record for record in records if record.trial.phase == "search"]
    old_space = old_study.cells[0].space
    revision = build_revision(old_space, cell, study.objective, search_records, {}, len(search_records))
    space = cell.space.replace_fields(revisions=(revision,))
    return study.replace_fields(cells=(cell.replace_fields(space=space),))


def list_results(plan):
    return [(record.trial, record.curve) for record in plan.cells["default"].search_records]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
@pytest.mark.parametrize("pruner", ["median", "halving"])
def test_revised_search_ignores_timing_and_restarts(sampler, pruner):
    keys = {"epochs": 9, "config": {"failures": 0.1}}
    keys["search"] = {"trials": 14, "parallel": 3, "sampler": sampler, "pruner": pruner}
    old_study = build_study(**keys, space={"x": {"low": -2.0, "high": 3.0, "step": 0.25}})
    _, records = run_plan(old_study)
    study = revise_study(old_study, records, **keys, space={"x": {"low": 0.0, "high": 5.0, "step": 0.25}})
    expected = list_results(run_plan(study, records)[0])
    assert len({to_canonical_json(trial.params) for trial, _ in expected}) == 14
    assert all(trial.params["x"] >= 0 for trial, _ in expected)
    for seed in range(3):
        rng = random.Random(seed)
        _, first_records = run_plan(study, records, slot_count=4, rng=rng, max_jobs=seed + 1)
        plan, _ = run_plan(study, records + first_records, slot_count=4, rng=rng)
        assert list_results(plan) == expected


def test_trials_pruned_against_excluded_trials_are_trained_again():
    keys = {"epochs": 5, "search": {"parallel": 1}}
    old_study = build_study(**keys, space={"x": [1, 0, 2, 5, 4]})
    _, records = run_plan(old_study)
    assert [record.status for record in records[3:5]] == ["pruned", "pruned"]
    plan, _ = run_plan(revise_study(old_study, records, **keys, space={"x": [5, 4]}), records)
    assert plan.cells["default"].selected_configs[0].params == {"x": 4}


def test_trial_that_kept_trials_would_prune_is_not_trained_again():
    keys = {"epochs": 5, "search": {"parallel": 1}}
    old_study = build_study(**keys, space={"x": [3, 0, 2, 1, 5]})
    _, records = run_plan(old_study)
    assert records[4].status == "pruned"
    assert run_plan(revise_study(old_study, records, **keys, space={"x": [0, 2, 1, 5]}), records)[1] == []


def test_tpe_uses_every_kept_result_for_its_first_new_trial():
    keys = {"search": {"trials": 8, "parallel": 8, "sampler": "tpe"}}
    old_study = build_study(**keys, space={"x": {"low": -3.0, "high": 3.0}})
    _, records = run_plan(old_study)
    keys["search"]["trials"] = 9
    study = revise_study(old_study, records, **keys, space={"x": {"low": -3.0, "high": 4.0}})
    suggestions = set()
    for best_index in (6, 7):
        changed_records = list(records)
        changed_records[best_index] = records[best_index].replace_fields(curve=[-1.0], best_epoch=1)
        suggestions.add(run_plan(study, changed_records, max_jobs=1)[1][0].trial.params["x"])
    assert len(suggestions) == 2


def test_params_of_interrupted_trials_are_recovered():
    study = build_study(space={"x": {"low": -3.0, "high": 3.0}}, search={"trials": 12, "parallel": 3})
    _, records = run_plan(study)
    assert recover_params(study.cells[0], study, [*records[:8], records[9]], {8, 10}) == {
        number: records[number].trial.params for number in (8, 10)
    }
