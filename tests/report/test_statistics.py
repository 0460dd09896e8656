import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.report.arm_tests import Design, run_arm_tests
from orchestrator.report.number_format import select_number_format
from orchestrator.report.power import count_required_units
from orchestrator.report.ranks import rank_arms
from orchestrator.report.statistics import (
    Estimate,
    apply_holm_correction,
    compute_estimate,
)


def compare_arms(scores_by_arm, reference, seed_groups=None, **options):
    seeds = dict.fromkeys(seed for scores in scores_by_arm.values() for seed in scores)
    design = Design(seed_groups or [[seed] for seed in seeds], "search", covers_arms=True)
    options = {"family": list(scores_by_arm)} | options
    return run_arm_tests(scores_by_arm, reference, dict.fromkeys(scores_by_arm, design), **options)


@given(st.integers(0, 1000), st.integers(2, 15), st.integers(1, 3))
def test_estimates_and_tests_match_scipy(seed, search_count, seeds_per_search):
    arrays = np.random.default_rng(seed).normal(size=(3, search_count, seeds_per_search))
    scores = {arm: dict(enumerate(array.ravel().tolist())) for arm, array in zip("abc", arrays, strict=True)}
    groups = np.arange(arrays[0].size).reshape(arrays[0].shape).tolist()
    means = dict(zip("abc", arrays.mean(axis=2), strict=True))
    estimate, tests = compute_estimate(scores["b"], groups), compare_arms(scores, "a", groups)
    interval = stats.t.interval(0.95, search_count - 1, means["b"].mean(), stats.sem(means["b"]))
    expected = (arrays[1].mean(), arrays[1].std(ddof=1), *interval, (arrays[1] - arrays[0]).mean())
    assert (
        estimate.mean,
        estimate.std,
        estimate.ci_low,
        estimate.ci_high,
        tests["b"].delta,
    ) == pytest.approx(expected)
    low, high = sorted(stats.ttest_rel(means[arm], means["a"]).pvalue for arm in "bc")
    assert sorted(tests[arm].p for arm in "bc") == pytest.approx(
        [min(1, 2 * low), max(min(1, 2 * low), high)]
    )
    assert (tests["a"].delta, tests["a"].p) == (0, None)

    tests = compare_arms(scores, "a", groups, is_reference_selected=True)  # three pairs
    assert min(tests[arm].p for arm in "bc") == pytest.approx(min(1, 3 * low))

    tests, differences = compare_arms(scores, "a", groups, family=["b"], margin=0.8), means["b"] - means["a"]
    one_sided = [
        stats.ttest_1samp(differences, -0.8, alternative="greater"),
        stats.ttest_1samp(differences, 0.8, alternative="less"),
    ]
    assert tests["b"].equivalence_p == pytest.approx(max(result.pvalue for result in one_sided))
    assert tests["b"].p == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)
    assert tests["c"].p is None and tests["c"].get_conclusion("min") is None and tests["c"].delta


@pytest.mark.parametrize(
    ("shift", "margin", "direction", "expected", "has_star"),
    [
        (-1, None, "min", "better", True),
        (-1, None, "max", "worse", True),
        (-1, None, None, None, True),
        (0, None, "min", "inconclusive", False),
        (0, 0.5, "min", "equivalent", False),
        (0, 0.05, "min", "inconclusive", False),
        (-1, 2, "min", "equivalent", False),
    ],
)
def test_conclusion(shift, margin, direction, expected, has_star):
    scores = {
        "a": dict.fromkeys(range(4), 5.0),
        "b": {seed: 5 + shift + 0.1 * (-1) ** seed for seed in range(4)},
    }
    test = compare_arms(scores, "a", margin=margin)["b"]
    assert (test.get_conclusion(direction), test.has_star) == (expected, has_star)


@pytest.mark.parametrize(
    ("effect_size", "level", "margin"),
    [(1.7, 0.05, None), (0.5, 0.05, None), (-1, 0.01, None), (0.1, 0.05, 0.8)],
)
def test_required_count_is_where_simulated_power_reaches_80_percent(effect_size, level, margin):
    def simulate_power(count):
        samples = np.random.default_rng(0).normal(effect_size, size=(count, 40_000))
        if margin is None:
            return np.mean(stats.ttest_1samp(samples, 0).pvalue < level)
        above = stats.ttest_1samp(samples, -margin, alternative="greater").pvalue < level
        return np.mean(above & (stats.ttest_1samp(samples, margin, alternative="less").pvalue < level))

    count = count_required_units(3 * effect_size, 3, level, margin and 3 * margin)
    assert simulate_power(count - 1) < 0.805 and simulate_power(count) > 0.795


def test_required_count_at_the_extremes():
    assert [count_required_units(mean, 1, 0.05) for mean in (0, 0.01, 1e9)] == [None, None, 2]


@given(st.integers(0, 1000), st.integers(2, 12))
def test_ranks_and_sign_test_match_scipy(seed, dataset_count):
    losses = np.random.default_rng(seed).integers(4, size=(3, dataset_count))
    rankings = rank_arms(
        dict(zip("abc", losses.tolist(), strict=True)), "a", ["b"], is_reference_selected=False
    )
    assert [item.mean_rank for item in rankings.values()] == pytest.approx(
        stats.rankdata(losses, axis=0).mean(axis=1)
    )
    assert [item.wins for item in rankings.values()] == list((losses == losses.min(axis=0)).sum(axis=1))
    better, worse = int((losses[1] < losses[0]).sum()), int((losses[1] > losses[0]).sum())
    assert (rankings["b"].better_count, rankings["b"].worse_count, rankings["c"].p) == (better, worse, None)
    expected = stats.binomtest(better, better + worse).pvalue if better + worse else 1
    assert rankings["b"].p == (pytest.approx(expected) if dataset_count >= 6 else None)


def test_holm_correction_matches_worked_example():
    assert apply_holm_correction({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005}) == pytest.approx(
        {"a": 0.03, "b": 0.06, "c": 0.06, "d": 0.02}
    )


def test_estimate_fields_are_none_if_undefined():
    assert compute_estimate({}) == compute_estimate({1: 1.0, 2: None}) == Estimate()
    assert compute_estimate({1: 2.0}) == Estimate(mean=2.0)
    assert compute_estimate(dict.fromkeys(range(3), 0.1)) == Estimate(mean=0.1, std=0.0)


def test_comparison_uses_shared_seeds_and_excludes_constant_differences_from_holm():
    baseline = {1: 0.1, 2: 0.7, 3: 1.3, 4: 50.0}
    arms = {
        "baseline": baseline,
        "shifted": {seed: value + 0.1 for seed, value in baseline.items()},  # constant up to rounding error
        "partial": {1: 0.3, 2: 0.8, 3: 1.7},
        "single": {4: 51.0, 9: 0.0},
    }
    estimates = compare_arms(arms, "baseline")
    assert (estimates["shifted"].delta, estimates["shifted"].p) == (pytest.approx(0.1), None)
    assert (estimates["single"].delta, estimates["single"].p) == (1.0, None)
    assert estimates["partial"].delta == pytest.approx(0.7 / 3)
    assert estimates["partial"].p == pytest.approx(stats.ttest_rel([0.3, 0.8, 1.7], [0.1, 0.7, 1.3]).pvalue)


@pytest.mark.parametrize(
    ("column", "expected_strings", "expected_exponent"),
    [
        ([(0.95123, 0.0213), (1.5612, 0.0)], ["0.951", "1.561"], 0),
        ([(507.53, 2.1), (531.2, 3.3)], ["508", "531"], 0),
        ([(0.99912, 0.0002), (0.99871, 0.0004)], ["0.9991", "0.9987"], 0),
        ([(0.12341, None), (0.12349, None)], ["0.1234", "0.1235"], 0),
        ([(3.12e-8, 1e-9), (2.13e-7, 4e-9)], ["0.312", "2.130"], -7),
        ([(28256.0, 0.0), (933379.0, 0.0)], ["28256", "933379"], 0),
        ([(1.5, 0.1), (3e30, 1e30)], ["1.50", "3.00e+30"], 0),
        ([(-1e-9, 0.5), (2.0, 0.5)], ["0.00", "2.00"], 0),
    ],
)
def test_number_format_selects_precision_and_exponent(column, expected_strings, expected_exponent):
    number_format = select_number_format([Estimate(mean, std) for mean, std in column])
    assert ([number_format.format(mean) for mean, _ in column], number_format.exponent) == (
        expected_strings,
        expected_exponent,
    )
