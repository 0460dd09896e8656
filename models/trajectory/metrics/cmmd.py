"""Conditional MMD: the distance between the predicted and true distributions of futures, given histories."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

CMMD = "cmmd"
CMMD_DESCRIPTION = (
    "squared conditional maximum mean discrepancy between true and sampled futures (an unbiased estimate, "
    "so it can be negative)"
)
MIN_SCENE_COUNT = 4  # the estimator needs two scenes in each half
PAIR_BATCH_SIZE = 2**20  # bounds memory use, regardless of the scene count
SPLIT_SEED = 0
RELATIVE_TOLERANCE = 1e-12  # rounding error of a squared distance, relative to the point's squared norm


@dataclass(frozen=True)
class CmmdEstimate:
    """One model's estimate, as one term per scene. The variance of the terms gives the sampling error."""

    true_terms: np.ndarray  # for the half of the scenes that supplies true futures
    drawn_terms: np.ndarray  # for the half of the scenes that supplies sampled futures
    scenes_digest: str  # identifies the scenes, and therefore the halves and the bandwidths

    @property
    def squared_cmmd(self) -> float:
        return float(self.true_terms.mean() + self.drawn_terms.mean())


def compute_conditional_mmd(histories: np.ndarray, futures: np.ndarray, samples: np.ndarray) -> CmmdEstimate:
    """Estimate CMMD. Each argument is [scenes, flattened positions]; `samples` has one forecast per scene."""
    digest = hashlib.sha256(histories.tobytes() + futures.tobytes()).hexdigest()
    histories, futures, samples = (values.astype(np.float64) for values in (histories, futures, samples))
    histories = (histories - histories.mean(axis=0)) / compute_median_distance(histories)
    futures, samples = (np.stack([futures, samples]) - futures.mean(axis=0)) / compute_median_distance(
        futures
    )
    true_half, sampled_half = split_halves(len(histories))
    true_pairs = histories[true_half], futures[true_half]
    sampled_pairs = histories[sampled_half], samples[sampled_half]
    true_cross_sums, sampled_cross_sums = _compute_kernel_sums(true_pairs, sampled_pairs)
    return CmmdEstimate(
        _compute_off_diagonal_means(true_pairs) - true_cross_sums / len(sampled_half),
        _compute_off_diagonal_means(sampled_pairs) - sampled_cross_sums / len(true_half),
        digest,
    )


def split_halves(scene_count: int) -> list[np.ndarray]:
    """Split the scene indices in half, identically for every model and seed.

    They are shuffled, because a test set may be sorted by game or by time.
    """
    return np.array_split(np.random.default_rng(SPLIT_SEED).permutation(scene_count), 2)


def compute_median_distance(points: np.ndarray) -> float:
    """Return the median distance between distinct points, or 1 if all points are equal.

    The result is exact in float32, and the pairwise distances are never all in memory. Positive floats sort
    like their bit patterns, so this is a radix selection: one pass counts the upper 16 bits, and a second
    counts the lower 16 bits of the distances in the median's bucket.
    """
    radix = 2**16
    upper_counts = sum(np.bincount(bits >> 16, minlength=radix) for bits in _iter_distance_bits(points))
    cumulative_counts = np.cumsum(upper_counts)
    if cumulative_counts[-1] == 0:
        return 1.0
    ranks = np.array([(cumulative_counts[-1] - 1) // 2, cumulative_counts[-1] // 2])
    upper_digits = np.searchsorted(cumulative_counts, ranks, side="right")
    lower_counts = np.zeros((2, radix), dtype=np.int64)
    for bits in _iter_distance_bits(points):
        for counts, upper_digit in zip(lower_counts, upper_digits, strict=True):
            counts += np.bincount(bits[bits >> 16 == upper_digit] % radix, minlength=radix)
    lower_digits = (
        lower_counts.cumsum(axis=1) + cumulative_counts[upper_digits - 1, None] > ranks[:, None]
    ).argmax(axis=1)
    return float((upper_digits * radix + lower_digits).astype(np.int32).view(np.float32).mean())


def _iter_distance_bits(points: np.ndarray) -> Iterator[np.ndarray]:
    points = points - points.mean(axis=0)
    for rows in _iter_row_blocks(len(points), len(points)):
        squared = _compute_squared_distances(points[rows], points[rows.start :])
        is_distinct = np.triu(
            squared > RELATIVE_TOLERANCE * _compute_squared_norms(points[rows])[:, None], k=1
        )
        yield np.sqrt(squared[is_distinct]).astype(np.float32).view(np.int32)


Pairs = tuple[np.ndarray, np.ndarray]  # histories and futures, each divided by its bandwidth


def _compute_off_diagonal_means(pairs: Pairs) -> np.ndarray:
    """Return each pair's mean kernel value with the other pairs, excluding the diagonal of ones."""
    return (_compute_kernel_sums(pairs, pairs)[0] - 1) / (len(pairs[0]) - 1)


def _compute_kernel_sums(left: Pairs, right: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the row sums and the column sums of the kernel matrix."""
    row_sums, column_sums = np.empty(len(left[0])), np.zeros(len(right[0]))
    for rows in _iter_row_blocks(len(row_sums), len(column_sums)):
        history, future = (
            1 + _compute_squared_distances(a[rows], b) for a, b in zip(left, right, strict=True)
        )
        kernel = 1 / np.sqrt(history * future)
        row_sums[rows] = kernel.sum(axis=1)
        column_sums += kernel.sum(axis=0)
    return row_sums, column_sums


def _iter_row_blocks(row_count: int, column_count: int) -> Iterator[slice]:
    block_size = max(PAIR_BATCH_SIZE // column_count, 1)
    return (slice(start, start + block_size) for start in range(0, row_count, block_size))


def _compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    squared = -2 * left @ right.T
    squared += _compute_squared_norms(left)[:, None]
    squared += _compute_squared_norms(right)
    return squared.clip(min=0, out=squared)


def _compute_squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)
