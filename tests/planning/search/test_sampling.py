from statistics import median

import pytest

from tests.planning.simulation import build_study, run_plan

RANGE = {"low": -5.0, "high": 5.0}
CONDITIONAL_SPACE = {"x": RANGE, "y": [0, 1, 2], "z": RANGE | {"when": {"y": [1]}}}
FINITE_SPACE = {"x": [0, 1, 2, 3], "y": {"low": 1, "high": 6}}


def run_search(**overrides):
    return [record for record in run_plan(build_study(**overrides))[1] if record.trial.phase == "search"]


def test_tpe_matches_random_until_four_results_are_visible_then_outperforms_it():
    searches_by_sampler = {}
    for sampler in ("tpe", "random"):
        search = {"trials": 40, "sampler": sampler, "parallel": 2}
        searches_by_sampler[sampler] = [
            run_search(seed=seed, space={"x": RANGE, "y": RANGE}, search=search) for seed in range(3)
        ]
    is_equal = [
        tpe_record.trial.params == random_record.trial.params
        for tpe_record, random_record in zip(
            searches_by_sampler["tpe"][0], searches_by_sampler["random"][0], strict=True
        )
    ]
    assert is_equal[:6] == [True] * 5 + [False]
    median_scores = {
        sampler: median(record.score for records in searches for record in records[20:])
        for sampler, searches in searches_by_sampler.items()
    }
    assert median_scores["tpe"] < median_scores["random"] / 2


def test_sampled_values_match_declared_type_scale_and_condition():
    space = {
        "lr": {"low": 1e-6, "high": 1.0, "log": True},
        "n": {"low": 8, "high": 64, "step": 8},
        "k": {"choices": [[1, 2], None], "when": {"n": [8, 16]}},
    }
    samples = [
        record.trial.params for record in run_search(space=space, search={"trials": 200, "sampler": "random"})
    ]
    assert 1e-4 < median(params["lr"] for params in samples) < 1e-2
    assert {params["n"] for params in samples} == set(range(8, 65, 8)) and {
        type(params["n"]) for params in samples
    } == {int}
    assert all(("k" in params) == (params["n"] <= 16) for params in samples)


@pytest.mark.parametrize(
    ("sampler", "space", "expected_params"),
    [
        (
            "tpe",
            CONDITIONAL_SPACE,
            # Trial 23 is omitted: it differs between NumPy's AVX2 and AVX-512 kernels, in the release too.
            [{"x": 4.724113, "y": 0}, {"x": -2.50118, "y": 0}],
        ),
        (
            "random",
            CONDITIONAL_SPACE,
            [{"x": 4.724113, "y": 0}, {"x": 0.50452, "y": 0}, {"x": 1.317795, "y": 0}],
        ),
        ("tpe", FINITE_SPACE, [{"x": 0, "y": 5}, {"x": 0, "y": 1}, {"x": 3, "y": 5}]),
        ("random", FINITE_SPACE, [{"x": 0, "y": 5}, {"x": 2, "y": 4}, {"x": 1, "y": 6}]),
        ("grid", FINITE_SPACE, [{"x": 0, "y": 1}, {"x": 2, "y": 1}, {"x": 3, "y": 6}]),
    ],
)
def test_suggestions_match_release(sampler, space, expected_params):
    """A resumed run must continue its search. The values are trials 0, 12 and 23 at commit 5fa4e54."""
    search = {"trials": 24, "sampler": sampler, "parallel": 2}
    records = run_search(seed=3, epochs=5, space=space, config={"failures": 0.2}, search=search)
    assert {record.status for record in records} == {"complete", "pruned", "failed"}
    for number, expected in zip((0, 12, 23), expected_params, strict=False):
        assert records[number].trial.params == pytest.approx(expected, abs=1e-6)
