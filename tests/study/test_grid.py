"""Recovery of `vary` from a format 1 manifest, which does not store it."""

import pytest

from orchestrator.base.config_values import to_canonical_json
from orchestrator.study.grid import get_varied_values
from orchestrator.study.model import Study
from tests.planning.simulation import build_study


def infer_varied_values(**settings):
    return get_varied_values(
        Study.model_validate_json(build_study(**settings).model_dump_json(exclude={"vary"}))
    )


@pytest.mark.parametrize(
    "vary",
    [
        {},
        {"m.encoder": ["mlp", "cnn"], "m.decoder": ["mlp", "rnn", "a,b"]},
        {"a": [1e-5, -1, True, None, "2", ""], "b": [[1, 2], []]},
        {"m": [{"encoder": "cnn", "depth": 2}, {"encoder": "rnn"}]},
    ],
)
def test_varied_values_are_inferred_from_arm_names(vary):
    arms = {"other": {"config": {"x": 1}}}
    actual = infer_varied_values(
        vary=vary, config={"m": {"depth": 1}}, arms=arms, datasets={"d": {}, "e": {}}
    )
    assert to_canonical_json(list(actual.items())) == to_canonical_json(list(vary.items()))


@pytest.mark.parametrize(
    "arms",
    [
        {"default": {}},
        {"a=1": {"config": {"a": 1}}, "a=2": {"config": {"a": 3}}},
        {"a=1": {"config": {"a": 1}}, "a=2": {"config": {"a": 2, "b": 2}}},
        {"a=1": {"config": {"a": 1}}, "a=2": {"config": {"a": 2}, "epochs": 99}},
        {"a=1": {"config": {"a": 1}}, "a=2": {"config": {"a": 2}, "reuse": "a=1"}},
        {"a=1,b=1": {"config": {"a": 1, "b": 1}}, "a=2,b=2": {"config": {"a": 2, "b": 2}}},
        {"a": {"config": {"a": ""}}},
    ],
)
def test_arms_that_are_no_grid_have_no_varied_values(arms):
    assert infer_varied_values(arms=arms) == {}


def test_stored_study_takes_precedence_over_arm_names():
    study = build_study(arms={"a=1": {"config": {"a": 1}}, "a=2": {"config": {"a": 2}}})
    assert get_varied_values(Study.model_validate_json(study.model_dump_json())) == {}
