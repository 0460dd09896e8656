"""Vectorized construction of index ranges."""

import numpy as np


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def chunk_by_cost(costs: np.ndarray, chunk_cost: int) -> list[np.ndarray]:
    """Split the indices of `costs` into consecutive chunks that each cost about `chunk_cost`."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // chunk_cost)) + 1)
