"""The positive pairs of a path, and its pools of hard negatives."""

import re
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, eye_array

POOL_NAMES = ("positive", "oncoming", "one step off", "wrong side", "reversed")


def build_pair_pools(path: str, compute_walk_matrix: Callable[[str], csr_array]) -> list[csr_array]:
    """Return the pools in the order of `POOL_NAMES`. None has a self-pair; only the first has positives."""
    reachable = compute_walk_matrix(path)
    identity = eye_array(reachable.shape[0], dtype=bool, format="csr")
    off_by_one = compute_walk_matrix(path + path[-1]) + (
        compute_walk_matrix(path[:-1]) if len(path) > 1 else identity
    )
    hard_negatives = [
        compute_walk_matrix(_to_oncoming_path(path)),
        off_by_one,
        compute_walk_matrix(path.translate(str.maketrans("LR", "RL"))),
        reachable.T,
    ]
    excluded = reachable + identity
    return [reachable > identity, *(pool.tocsr() > excluded for pool in hard_negatives)]


def _to_oncoming_path(path: str) -> str:
    """Redirect the first lane change of `path` into the oncoming lane: SLSS becomes SOPP."""
    prefix, *suffixes = re.split("[LR]", path, maxsplit=1)
    return prefix + "".join("O" + suffix.translate(str.maketrans("SPLR", "PSRL")) for suffix in suffixes)


def encode_pairs(first: np.ndarray, second: np.ndarray, node_count: np.ndarray | int) -> np.ndarray:
    """Map the ordered pairs of distinct nodes to consecutive integers from 0."""
    return first * (node_count - 1) + second - (second > first)


def decode_pairs(keys: np.ndarray, node_count: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    first, remainder = np.divmod(keys, node_count - 1)
    return first, remainder + (remainder >= first)
