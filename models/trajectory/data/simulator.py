"""Vectorised simulation of unit masses in a square box."""

from typing import Literal

import numpy as np
from scipy import sparse

ForceLaw = Literal["coulomb", "spring"]

TIME_STEP = 0.001
BOX_HALF_WIDTH = 5.0
MAX_FORCE = 100.0
SCENE_CHUNK_SIZE = 3000  # amortises NumPy's call overhead while the arrays still fit in the CPU cache


def simulate(
    initial_states: np.ndarray,
    coupling: np.ndarray,
    force_law: ForceLaw,
    frame_count: int,
    steps_per_frame: int,
) -> np.ndarray:
    """Return the states [scenes, particles, frames, 4] that follow `initial_states` [scenes, particles, 4].

    The result excludes `initial_states`. The force of j on i is `coupling[scene, i, j] * (p_i - p_j)`,
    divided by the cubed distance if `force_law` is "coulomb". `coupling` must be symmetric.
    """
    chunks = (
        slice(offset, offset + SCENE_CHUNK_SIZE) for offset in range(0, len(initial_states), SCENE_CHUNK_SIZE)
    )
    return np.concatenate(
        [
            _simulate_chunk(initial_states[chunk], coupling[chunk], force_law, frame_count, steps_per_frame)
            for chunk in chunks
        ]
    )


def _simulate_chunk(
    initial_states: np.ndarray,
    coupling: np.ndarray,
    force_law: ForceLaw,
    frame_count: int,
    steps_per_frame: int,
) -> np.ndarray:
    scene_count, particle_count, _ = initial_states.shape
    # Scenes are the last axis, so every operation runs over long contiguous rows.
    position = initial_states[..., :2].transpose(1, 2, 0).astype(np.float64, order="C")
    velocity = initial_states[..., 2:].transpose(1, 2, 0).astype(np.float64, order="C")
    pair_rows, pair_columns = np.triu_indices(particle_count, k=1)
    pair_coupling = np.ascontiguousarray(coupling[:, pair_rows, pair_columns].T)
    # Sparse products sum in the same order on every machine. BLAS does not, and the dynamics are chaotic.
    incidence = sparse.csr_array(np.eye(particle_count)[pair_rows] - np.eye(particle_count)[pair_columns])
    incidence_transposed = incidence.T.tocsr()

    def update_velocities() -> None:
        offset = (incidence @ position.reshape(particle_count, -1)).reshape(-1, 2, scene_count)
        strength = pair_coupling
        if force_law == "coulomb":
            distance_power = np.square(offset[:, 0])
            distance_power += np.square(offset[:, 1])
            distance_power *= np.sqrt(distance_power)
            strength = np.divide(pair_coupling, distance_power, out=distance_power)
        offset *= strength[:, None]
        force = (incidence_transposed @ offset.reshape(len(pair_rows), -1)).reshape(position.shape)
        force.clip(-MAX_FORCE, MAX_FORCE, out=force)
        force *= TIME_STEP
        np.add(velocity, force, out=velocity)

    states = np.empty((frame_count, particle_count, 4, scene_count))
    _reflect_at_walls(position, velocity)
    for frame in states:
        for _ in range(steps_per_frame):
            update_velocities()
            position += TIME_STEP * velocity
            _reflect_at_walls(position, velocity)
        frame[:, :2], frame[:, 2:] = position, velocity
    return states.transpose(3, 1, 0, 2)


def _reflect_at_walls(position: np.ndarray, velocity: np.ndarray) -> None:
    """Reflect each out-of-bounds coordinate in place, and point its velocity inward."""
    position, velocity = position.reshape(-1), velocity.reshape(-1)
    outside_indices = np.flatnonzero(np.abs(position) > BOX_HALF_WIDTH)
    if outside_indices.size:
        signs = np.sign(position[outside_indices])
        position[outside_indices] = 2 * BOX_HALF_WIDTH * signs - position[outside_indices]
        velocity[outside_indices] = -signs * np.abs(velocity[outside_indices])
