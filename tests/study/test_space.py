import itertools

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.base.config_values import to_canonical_json
from orchestrator.study.loader import load_study
from tests.support import BASE_STUDY


def build_space(entries):
    return load_study(BASE_STUDY | {"space": entries}).study.cells[0].space


@st.composite
def generate_conditional_space(draw):
    entries = {}
    for key in "abcde"[: draw(st.integers(1, 5))]:
        parent_keys = draw(st.lists(st.sampled_from(list(entries)), max_size=2)) if entries else []
        conditions = {
            parent_key: draw(st.lists(st.integers(0, 3), min_size=1, max_size=2))
            for parent_key in parent_keys
        }
        entries[key] = {"choices": list(range(draw(st.integers(1, 3)))), "when": conditions}
    return entries


@given(generate_conditional_space())
def test_size_and_points_match_brute_force(entries):
    expected_points = set()
    for values in itertools.product(*(entry["choices"] for entry in entries.values())):
        point = {}
        for (key, entry), value in zip(entries.items(), values, strict=True):
            if all(
                point.get(parent_key) in allowed_values
                for parent_key, allowed_values in entry["when"].items()
            ):
                point[key] = value
        expected_points.add(to_canonical_json(point))
    space = build_space(dict(reversed(entries.items())))
    points = [to_canonical_json(point) for point in space.iter_points()]
    assert space.size == len(points) == len(expected_points) and set(points) == expected_points
    assert {to_canonical_json(point) for point in space.iter_examples()} <= expected_points


def test_stepped_range_yields_exact_decimal_values():
    assert [
        point["x"] for point in build_space({"x": {"low": 0.1, "high": 0.45, "step": 0.1}}).iter_points()
    ] == [
        0.1,
        0.2,
        0.3,
        0.4,
    ]
    assert [point["x"] for point in build_space({"x": {"low": 0, "high": 1, "step": 0.5}}).iter_points()] == [
        0.0,
        0.5,
        1.0,
    ]


def test_large_space_is_counted_without_enumeration():
    entries = {f"k{index}": {"low": 1, "high": 1000} for index in range(50)}
    assert build_space(entries | {"c": {"choices": [1, 2], "when": {"k0": [7]}}}).size == 1001 * 1000**49
