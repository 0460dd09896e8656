"""Compares arms across datasets by ranks and wins, which do not depend on each dataset's unit."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.report.statistics import apply_holm_correction, count_tests, run_t_test

MIN_DATASETS_FOR_TEST = 6  # with fewer, no sign test reaches p < 0.05

Losses = Mapping[str, Sequence[float]]  # by arm, then by dataset; lower is better


@dataclass(frozen=True)
class Ranking:
    mean_rank: float
    wins: int  # the datasets on which no arm is better
    better_count: int | None = None  # the datasets on which it is better than the reference
    worse_count: int | None = None
    p: float | None = None


def compute_ranks(losses: Sequence[float]) -> list[float]:
    """The lowest loss has rank 1, and equal losses share the mean of their ranks."""
    ranks_by_loss: dict[float, list[int]] = {}
    for rank, loss in enumerate(sorted(losses), start=1):
        ranks_by_loss.setdefault(loss, []).append(rank)
    mean_ranks = {loss: (ranks[0] + ranks[-1]) / 2 for loss, ranks in ranks_by_loss.items()}
    return [mean_ranks[loss] for loss in losses]


def compute_mean_ranks(losses: Losses) -> dict[str, float]:
    ranks_by_dataset = map(compute_ranks, zip(*losses.values(), strict=True))
    return dict(zip(losses, map(statistics.mean, zip(*ranks_by_dataset, strict=True)), strict=True))


def run_sign_test(better_count: int, worse_count: int) -> float:
    total = better_count + worse_count
    tail_count = sum(math.comb(total, count) for count in range(min(better_count, worse_count) + 1))
    return min(1.0, 2 * tail_count / 2**total)


def run_replicate_test(differences_by_dataset: Sequence[Sequence[float]], sign: int) -> float:
    """Test whether the units' differences have `sign`, after scaling each dataset's to a norm of 1.

    All datasets share each replicate's random streams. Similar datasets therefore share its luck, which
    the sign test alone would count once for each of them.
    """
    scaled = [
        [value / norm for value in values]
        for values in differences_by_dataset
        if (norm := math.hypot(*values))
    ]
    sums = [math.fsum(values) for values in zip(*scaled, strict=True)]
    return (run_t_test(sums) or 0.0) if sign * sum(sums) > 0 else 1.0


def rank_arms(
    losses: Losses,
    reference: str | None,
    family: Sequence[str],
    *,
    is_reference_selected: bool,
    get_differences: Callable[[str], list[list[float]]] = lambda arm: [],
) -> dict[str, Ranking]:
    """`get_differences` returns an arm's paired losses minus the reference's, by dataset and then by unit."""
    best_losses = list(map(min, zip(*losses.values(), strict=True)))
    counts = {
        arm: [
            sum(sign * own < sign * other for own, other in zip(values, losses[reference], strict=True))
            for sign in (1, -1)
        ]
        for arm, values in losses.items()
        if reference is not None and reference in losses and arm != reference
    }
    tested_arms = [arm for arm in family if arm in counts and len(best_losses) >= MIN_DATASETS_FOR_TEST]

    def compute_p_value(arm: str) -> float:
        (better_count, worse_count), differences = counts[arm], get_differences(arm)
        p_value = run_sign_test(better_count, worse_count)
        return (
            max(p_value, run_replicate_test(differences, worse_count - better_count))
            if differences
            else p_value
        )

    p_values = apply_holm_correction(
        {arm: compute_p_value(arm) for arm in tested_arms},
        count_tests(len(tested_arms), is_reference_selected=is_reference_selected),
    )
    return {
        arm: Ranking(
            mean_rank,
            sum(own == best for own, best in zip(losses[arm], best_losses, strict=True)),
            counts[arm][0] if arm in counts else None,
            counts[arm][1] if arm in counts else None,
            p_values.get(arm),
        )
        for arm, mean_rank in compute_mean_ranks(losses).items()
    }
