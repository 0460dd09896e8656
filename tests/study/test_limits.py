"""The combined limits of a study, and the configs that validate a large one."""

import pytest

from orchestrator import InputError
from orchestrator.base.config_values import iter_strings
from orchestrator.commands.check import format_plan
from orchestrator.study.loader import load_study
from orchestrator.tasks.inspection import iter_all_configs, iter_example_configs
from tests.planning.simulation import build_study, run_plan
from tests.support import BASE_STUDY

VARY = {"y": list(range(2000))}


@pytest.mark.parametrize(
    "settings",
    [
        {"space": {"x": [[index] for index in range(10_000)]}, "vary": VARY},
        {"config": {"x": "x" * 100_000}, "vary": VARY},
        {
            "arms": {"a": {"config": {"x": [0] * 2000}}}
            | {f"b{index}": {"reuse": "a"} for index in range(200)}
        },
        {"config": {"x": {"a": [0] * 1000}}, "space": {"x": [{"b": index} for index in range(1000)]}},
    ],
)
def test_study_is_rejected_if_its_cells_have_too_many_values(settings):
    with pytest.raises(InputError, match="summed over the cells, exceed the limit of 300,000"):
        load_study(BASE_STUDY | settings)


def test_study_is_rejected_if_it_has_too_many_searches():
    settings = BASE_STUDY | {"space": {"x": [0, 1]}, "vary": {"y": list(range(20))}}
    load_study(settings | {"search": {"replicates": 5000}})
    with pytest.raises(InputError, match=r"search\.replicates: 100,020 searches .* limit of 100,000"):
        load_study(settings | {"datasets": {"d": {"search": {"replicates": 5001}}}})


def test_reduced_examples_cover_every_cell_and_string():
    space = {"x": list(range(3000)), "opt": [{"path": "a"}, {"name": "b"}]}
    arms = {f"arm{index}": {"config": {"opt.other": 0}} for index in range(20)}
    datasets = {"d1": {}, "d2": {"config": {"data": "c"}}}
    settings = {"config": {"opt.path": "default"}, "space": space, "arms": arms, "datasets": datasets}
    loaded = load_study(BASE_STUDY | settings)
    examples = list(iter_example_configs(loaded))
    assert len(examples) < 50 and len({cell.id for cell, _ in examples}) == 40
    assert set(iter_strings([config for _, config in examples])) == {"a", "b", "c", "default"}
    with pytest.raises(InputError, match="120,040 configs, which exceeds the limit of 25,000"):
        next(iter_all_configs(loaded))


def test_search_reaches_continuous_range_behind_improbable_condition(monkeypatch):
    monkeypatch.setattr("orchestrator.planning.search.stochastic_search.MAX_CONTINUOUS_ATTEMPTS", 1)
    space = {"a": [0, 1], "x": {"low": 0.0, "high": 1.0, "when": {"a": 1}}}
    _, records = run_plan(build_study(space=space, search={"sampler": "random", "trials": 8}), test=False)
    assert len({str(record.trial.params) for record in records}) == 8


def test_cells_share_long_list_of_choices():
    loaded = load_study(BASE_STUDY | {"space": {"x": list(range(10_000))}, "vary": VARY})
    assert {cell.space.size for cell in loaded.study.cells} == {10_000}
    assert sum(1 for _ in iter_example_configs(loaded)) == 2001
    assert "(the first of 10,000)" in format_plan(loaded.study, {})
