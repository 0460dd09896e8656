"""The focal agent's coordinate frame: the agent is at the origin and heads along +x."""

import cmath
from dataclasses import dataclass

import numpy as np

from ..data.scene import Scene
from .lanes import as_complex

MIN_DISPLACEMENT_METRES = 0.1


def compute_directions(past: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vectors of each track's last step and of its first-to-last chord.

    A vector is 0 if the displacement is shorter than `MIN_DISPLACEMENT_METRES`.
    """
    first_position = past[np.arange(len(past)), np.isfinite(past).argmax(axis=1)]
    displacements = np.nan_to_num(past[:, -1] - np.stack([past[:, -2], first_position]))
    step, chord = np.where(
        abs(displacements) >= MIN_DISPLACEMENT_METRES,
        displacements / np.maximum(abs(displacements), MIN_DISPLACEMENT_METRES),
        0,
    )
    return step, chord


@dataclass(frozen=True)
class FocalFrame:
    origin: complex
    forward: complex

    @classmethod
    def from_scene(cls, scene: Scene, observed_steps: int) -> FocalFrame:
        past = as_complex(scene.tracks[:1, :observed_steps])
        step, chord = compute_directions(past)
        recorded_heading = 0 if scene.heading is None else cmath.exp(1j * scene.heading)
        return cls(complex(past[0, -1]), complex(step[0] or recorded_heading or chord[0] or 1))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` from map coordinates to this frame."""
        return self.rotate_directions(points - self.origin)

    def rotate_directions(self, directions: np.ndarray) -> np.ndarray:
        return directions * self.forward.conjugate()
