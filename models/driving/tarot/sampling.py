"""Samples the TAROT pairs of a batch, vectorized over scenes and tasks, with no rejection sampling."""

from dataclasses import dataclass

import numpy as np

from ...common.ranges import concatenate_ranges
from ..cache.ragged_arrays import RaggedArray
from .paths import POOL_NAMES, decode_pairs
from .settings import RANDOM_TASK, TarotSettings


@dataclass(frozen=True)
class Pairs:
    """Pairs of lane segments, ordered by task. `first` and `second` are node indices in the batch."""

    first: np.ndarray
    second: np.ndarray
    tasks: np.ndarray
    labels: np.ndarray
    is_hard_negative: np.ndarray


class PairSampler:
    def __init__(self, settings: TarotSettings, pools: RaggedArray) -> None:
        self._pools = pools
        self._max_positives = settings.positives
        self._path_count = len(settings.preprocessed_paths)
        self._is_random = np.array([task == RANDOM_TASK for task in settings.tasks], bool)
        self._task_path_indices = np.array(
            [
                0 if task == RANDOM_TASK else settings.preprocessed_paths.index(task)
                for task in settings.tasks
            ],
            np.intp,
        )

    def sample_pairs(
        self, scene_indices: np.ndarray, lane_counts: np.ndarray, rng: np.random.Generator
    ) -> Pairs:
        """`lane_counts` is the number of lane segments in each scene. A group is one task in one scene."""
        task, scene = np.divmod(np.arange(len(self._is_random) * len(scene_indices)), len(scene_indices))
        is_random, pair_counts = self._is_random[task], (lane_counts * (lane_counts - 1))[scene]
        starts, sizes = np.zeros((2, len(task), len(POOL_NAMES)), np.int64)
        first_pool = (scene_indices[scene] * self._path_count + self._task_path_indices[task]) * len(
            POOL_NAMES
        )
        starts[~is_random], sizes[~is_random] = self._pools.get_spans(
            first_pool[~is_random, None] + np.arange(len(POOL_NAMES))
        )

        positive_counts = np.minimum(sizes[:, 0], self._max_positives) * (sizes[:, 0] < pair_counts)
        # An odd count is rounded up or down at random, so half of the negatives are hard on average.
        hard_counts = (positive_counts + rng.integers(2, size=len(task))) // 2 * sizes[:, 1:].any(axis=1)
        easy_counts = np.where(
            is_random, 2 * self._max_positives * (pair_counts > 0), positive_counts - hard_counts
        )
        samples = [
            self._sample_positives(starts[:, 0], sizes[:, 0], positive_counts, rng),
            self._sample_hard_negatives(starts[:, 1:], sizes[:, 1:], hard_counts, rng),
            self._sample_easy_negatives(starts[:, 0], sizes[:, 0], pair_counts, easy_counts, rng),
        ]
        groups, keys = (np.concatenate(column) for column in zip(*samples, strict=True))
        categories = np.repeat(np.arange(3), [positive_counts.sum(), hard_counts.sum(), easy_counts.sum()])
        order = task[groups].argsort(kind="stable")
        groups, keys, categories = groups[order], keys[order], categories[order]

        first, second = decode_pairs(keys, lane_counts[scene[groups]])
        offsets = (lane_counts.cumsum() - lane_counts)[scene[groups]]
        labels = np.where(is_random[groups], rng.random(len(groups)) < 0.5, categories == 0)
        return Pairs(first + offsets, second + offsets, task[groups], labels, categories == 1)

    def _sample_positives(
        self, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample systematically from a random start, so that samples are distinct and equally likely."""
        groups, ranks = _enumerate_samples(counts)
        phases = rng.integers(np.maximum(sizes, 1))
        indices = (ranks * sizes[groups] + phases[groups]) // counts[groups]
        return groups, self._pools.values[starts[groups] + indices]

    def _sample_hard_negatives(
        self, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample from the non-empty pools in round-robin order."""
        groups, ranks = _enumerate_samples(counts)
        nonempty_counts = np.maximum(np.count_nonzero(sizes, axis=1), 1)
        pool_ranks = (ranks + rng.integers(nonempty_counts)[groups]) % nonempty_counts[groups]
        pools = (sizes == 0).argsort(axis=1, kind="stable")[groups, pool_ranks]
        return groups, self._pools.values[starts[groups, pools] + rng.integers(sizes[groups, pools])]

    def _sample_easy_negatives(
        self,
        starts: np.ndarray,
        sizes: np.ndarray,
        pair_counts: np.ndarray,
        counts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample a rank among the negatives. The key is that rank plus the number of preceding positives."""
        groups = np.repeat(np.arange(len(counts)), counts)
        ranks = rng.integers((pair_counts - sizes)[groups])
        indices = concatenate_ranges(starts, sizes)
        group_offsets = (
            pair_counts.cumsum() - pair_counts
        )  # makes the groups' ranges disjoint, for a single search
        negatives_before = self._pools.values[indices] - indices + np.repeat(starts + group_offsets, sizes)
        skipped_counts = np.searchsorted(negatives_before, ranks + group_offsets[groups], "right")
        return groups, ranks + skipped_counts - (sizes.cumsum() - sizes)[groups]


def _enumerate_samples(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the group of each sample and its rank in that group, given `counts` samples per group."""
    return np.repeat(np.arange(len(counts)), counts), concatenate_ranges(np.zeros_like(counts), counts)
