"""Compares an arm with the baseline, using the CMMD terms that their test evaluations saved."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .metrics.cmmd import CmmdEstimate
from .metrics.relative_test import SIGNIFICANCE_LEVEL, run_relative_test

CMMD_FILE_NAME = "cmmd.npz"
DIFFERENCE_COLUMN = "cmmd difference"
CAPTION = (
    "Relative similarity test (Bounliphone et al., 2016) of each arm against the baseline. The difference is "
    "the arm's squared conditional MMD minus the baseline's, over their shared seeds: below 0, the arm's "
    "futures are closer to the true ones. The two-sided p covers the choice of test scenes and, given two or "
    f"more, the training seeds. Each verdict is at the {SIGNIFICANCE_LEVEL:.0%} level, with no correction "
    "for the number of arms."
)

ComparisonRow = dict[str, float | str | None]


def save_cmmd(directory: Path, cmmd: CmmdEstimate | str) -> None:
    """Save `cmmd`, which is the estimate or the reason why there is none."""
    directory.mkdir(parents=True, exist_ok=True)
    np.savez(directory / CMMD_FILE_NAME, **({"reason": cmmd} if isinstance(cmmd, str) else vars(cmmd)))


def compare_arms(arm: Mapping[int, Path], baseline: Mapping[int, Path]) -> ComparisonRow:
    seeds = sorted(arm.keys() & baseline.keys())
    if not seeds:
        return _make_untested_row("the arms share no tested seed")
    estimates = []
    for directory in [directories[seed] for directories in (arm, baseline) for seed in seeds]:
        cmmd = _load_cmmd(directory / CMMD_FILE_NAME)
        if isinstance(cmmd, str):
            return _make_untested_row(cmmd)
        estimates.append(cmmd)
    if len({estimate.scenes_digest for estimate in estimates}) > 1:
        return _make_untested_row("the arms' test scenes or observed frames differ")

    result = run_relative_test(estimates[: len(seeds)], estimates[len(seeds) :])
    if result.p_value is None:
        verdict = "not tested: the difference does not vary"
    elif result.p_value >= SIGNIFICANCE_LEVEL:
        verdict = "within noise"
    else:
        verdict = "closer than the baseline" if result.difference < 0 else "farther than the baseline"
    return {DIFFERENCE_COLUMN: result.difference, "p": result.p_value, "verdict": verdict}


def _load_cmmd(path: Path) -> CmmdEstimate | str:
    if not path.is_file():
        return f"a final run's {CMMD_FILE_NAME} is missing"
    with np.load(path) as archive:
        if "reason" in archive:
            return str(archive["reason"])
        return CmmdEstimate(archive["true_terms"], archive["drawn_terms"], str(archive["scenes_digest"]))


def _make_untested_row(reason: str) -> ComparisonRow:
    return {DIFFERENCE_COLUMN: None, "p": None, "verdict": f"not tested: {reason}"}
