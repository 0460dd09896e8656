"""Forecasts for a user-supplied scene, in the dataset's units."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from .data.scenes import STATE_WIDTH, Scenes
from .data.windows import append_velocities
from .evaluator import Evaluator


def predict(evaluator: Evaluator, past: ArrayLike, sample_count: int) -> np.ndarray:
    source, states = evaluator.splits.source, np.array(past, dtype=np.float64)
    expected_shape = (source.timing.observed, STATE_WIDTH if source.has_recorded_velocities else 2)
    if states.shape[1:] != expected_shape or not len(states) or not np.isfinite(states).all():
        raise ValueError(
            f"past: expected finite values of shape (agents, {expected_shape[0]}, {expected_shape[1]}), "
            f"got shape {states.shape}."
        )
    origin = states[:, -1, :2].mean(axis=0) if source.centers_scenes else np.zeros(2)
    states[..., :2] -= origin
    if not source.has_recorded_velocities:
        states = append_velocities(states)
    scene = Scenes(torch.from_numpy(states).float(), np.array([len(states)])).to(evaluator.splits.device)
    evaluator.model.eval()
    return evaluator.forecast(scene, sample_count).transpose(0, 1).cpu().numpy() + origin
