"""The parts of the training loop that both tasks use."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


def split_into_batches(indices: np.ndarray, max_size: int, min_size: int = 1) -> list[np.ndarray]:
    """Split `indices` into batches of nearly equal size. `min_size` takes precedence over `max_size`.

    A final batch of only a few scenes would disturb batch normalisation.
    """
    return np.array_split(indices, min(math.ceil(len(indices) / max_size), len(indices) // min_size))


def has_diverged(weights: Iterable[Tensor]) -> bool:
    """Return whether any value in `weights` is infinite or NaN."""
    flat_weights = [weight.detach().flatten() for weight in weights]
    return bool(flat_weights) and not torch.cat(flat_weights).isfinite().all()
