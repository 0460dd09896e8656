"""Per-scene displacement errors, as the Argoverse and nuScenes devkits define them."""

import numpy as np

from ..data.source import Convention
from .definitions import MISS_THRESHOLD_METRES


def compute_displacement_measures(
    distances: np.ndarray, probabilities: np.ndarray, convention: Convention
) -> dict[str, np.ndarray]:
    """Return each measure [scenes], from `distances` [scenes, k, steps] and `probabilities` [scenes, k]."""
    ade, fde = distances.mean(axis=2), distances[:, :, -1]
    best_mode = np.arange(len(fde)), fde.argmin(axis=1)
    if convention == "argoverse":
        min_ade, is_miss = ade[best_mode], fde[best_mode] > MISS_THRESHOLD_METRES
    else:
        min_ade, is_miss = ade.min(axis=1), (distances.max(axis=2) >= MISS_THRESHOLD_METRES).all(axis=1)
    return {
        "min_ade": min_ade,
        "min_fde": fde[best_mode],
        "mean_fde": fde.mean(axis=1),
        "miss_rate": is_miss,
        "brier_min_fde": fde[best_mode] + (1 - probabilities[best_mode] / probabilities.sum(axis=1)) ** 2,
    }
