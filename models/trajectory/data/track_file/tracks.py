"""The parsed rows of a track file, as numeric arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tracks:
    """One row per unique (recording, frame, agent), in any order."""

    recordings: np.ndarray
    frames: np.ndarray
    agents: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.frames)

    def select_rows(self, rows: np.ndarray) -> Tracks:
        """`rows` is a boolean mask or an array of indices."""
        return Tracks(self.recordings[rows], self.frames[rows], self.agents[rows], self.positions[rows])

    def argsort_by_agent(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices that sort the rows by (recording, agent, frame), and the mask `has_next`.

        `has_next[i]` is true if sorted rows `i` and `i + 1` belong to the same agent.
        """
        order = np.lexsort((self.frames, self.agents, self.recordings))
        return order, (np.diff(self.agents[order]) == 0) & (np.diff(self.recordings[order]) == 0)


def compute_median_speed(speeds: np.ndarray) -> float:
    """Return the median of the non-zero `speeds`, or 0 if nothing moves."""
    return float(np.median(speeds[speeds > 0])) if speeds.any() else 0.0
