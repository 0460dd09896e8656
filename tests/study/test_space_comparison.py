import pytest

from orchestrator.study.space_comparison import has_same_structure, is_subrange
from tests.planning.simulation import build_study

MOMENTUM = {"choices": [0, 0.9], "when": {"optimizer": "sgd"}}


def build_space(**entries):
    return build_study(space=entries).cells[0].space


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"optimizer": ["adam", "lion"], "momentum": MOMENTUM}, True),
        ({"optimizer": ["adam"]}, True),
        ({"optimizer": ["sgd"], "momentum": MOMENTUM | {"choices": [0.5]}}, True),
        ({"optimizer": ["adam", "sgd"]}, False),
        ({"optimizer": ["adam", "sgd"], "momentum": [0, 0.9]}, False),
        ({"optimizer": ["adam", "sgd"], "momentum": MOMENTUM | {"when": {"optimizer": "adam"}}}, False),
        ({"optimizer": ["adam", "sgd"], "momentum": MOMENTUM, "x": [0, 1]}, False),
    ],
)
def test_conditional_key_may_change_only_with_its_activating_choice(entries, expected):
    old, new = build_space(optimizer=["adam", "sgd"], momentum=MOMENTUM), build_space(**entries)
    assert has_same_structure(old, new) == has_same_structure(new, old) == expected


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [
        ({"low": 0.1, "high": 1.0, "log": True}, {"low": 0.0, "high": 1.0}, True),
        ({"low": 0.0, "high": 1.0}, {"low": 0.0, "high": 1.0, "step": 0.1}, False),
        ({"low": 0.1, "high": 0.7, "step": 0.2}, {"low": 0.0, "high": 1.0, "step": 0.1}, True),
        ({"low": 0, "high": 8, "step": 2}, {"low": 0, "high": 8, "step": 4}, False),
        ({"low": 1, "high": 4}, [1, 2, 4], False),
        ([1, 2], {"low": 1.0, "high": 2.0}, False),
        ([True, 2], {"low": 1, "high": 2}, False),
        ([{"a": 1, "b": 2}], [{"b": 2, "a": 1}, {"a": 2}], True),
        ([{"a": 1}], [{"a": 1, "b": 2}], False),
    ],
)
def test_subrange_compares_values_and_types(inner, outer, expected):
    assert is_subrange(*build_space(x=inner, y=outer).parameters) == expected
