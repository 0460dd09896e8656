"""Sliding windows over recordings, and their conversion to scenes."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...common.ranges import chunk_by_cost, concatenate_ranges
from .scenes import STATE_WIDTH, Scenes, Timing
from .track_file import Tracks

POSITION_CHUNK_SIZE = 2**17


@dataclass(frozen=True)
class Windows:
    """Row indices of the scenes, so that scenes can be counted and filtered before they are allocated."""

    timing: Timing
    positions: np.ndarray  # sorted by agent, then frame
    first_rows: np.ndarray  # each track's first row in `positions`, grouped by scene
    sizes: np.ndarray  # agents per scene
    recordings: np.ndarray  # of each row of `positions`

    @classmethod
    def from_tracks(cls, tracks: Tracks, timing: Timing) -> Windows:
        """Build one window per start frame of a uniform timeline, with the agents present in all frames."""
        length = timing.observed + timing.predicted
        order = np.lexsort((tracks.frames, tracks.agents))
        agents, frames = tracks.agents[order], tracks.frames[order]
        # Sorted row `i` starts a gap-free track if row `i + length - 1` is `length - 1` frames later.
        first_rows = np.arange(len(order) - length + 1)
        last_rows = first_rows + length - 1
        is_same_agent = agents[first_rows] == agents[last_rows]
        first_rows = first_rows[is_same_agent & (frames[last_rows] - frames[first_rows] == length - 1)]
        first_rows = first_rows[np.argsort(frames[first_rows], kind="stable")]
        sizes = np.unique(frames[first_rows], return_counts=True)[1]
        return cls(timing, tracks.positions[order], first_rows, sizes, tracks.recordings[order])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def frame_count(self) -> int:
        return self.timing.observed + self.timing.predicted

    @property
    def nbytes(self) -> int:
        """The size of the states that `build_scenes` allocates."""
        return len(self.first_rows) * self.frame_count * STATE_WIDTH * torch.float32.itemsize

    def count_used_rows(self) -> int:
        distances = np.diff(np.sort(self.first_rows), append=len(self.positions))
        return int(distances.clip(max=self.frame_count).sum())

    def select_windows(self, indices: np.ndarray) -> Windows:
        track_indices = concatenate_ranges((self.sizes.cumsum() - self.sizes)[indices], self.sizes[indices])
        return replace(self, first_rows=self.first_rows[track_indices], sizes=self.sizes[indices])

    def filter_by_size(self, min_agents: int) -> Windows:
        return self.select_windows(self.sizes >= min_agents)

    def partition_large_scenes(self, max_agents: int) -> Windows:
        """Bisect scenes until none has more than `max_agents` agents.

        Each split is at the median of the bounding box's longer axis in the last observed frame.
        """
        first_rows, sizes = self.first_rows, self.sizes
        while (sizes > max_agents).any():
            positions, starts = self.positions[first_rows + self.timing.observed - 1], sizes.cumsum() - sizes
            extents = np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts)
            scene_indices = np.repeat(np.arange(len(sizes)), sizes)
            coordinates = positions[np.arange(len(first_rows)), extents.argmax(axis=1)[scene_indices]]
            first_rows = first_rows[np.lexsort((coordinates, scene_indices))]
            half_sizes = np.where(sizes > max_agents, sizes // 2, 0)
            sizes = np.stack([half_sizes, sizes - half_sizes], axis=1).ravel()
            sizes = sizes[sizes > 0]
            first_rows = first_rows[np.lexsort((first_rows, np.repeat(np.arange(len(sizes)), sizes)))]
        return replace(self, first_rows=first_rows, sizes=sizes)

    def build_scenes(self, center: bool) -> Scenes:
        """If `center` is true, each scene's origin is its mean position in the last observed frame."""
        states = np.empty((len(self.first_rows), self.frame_count, STATE_WIDTH), dtype=np.float32)
        offsets = np.append(0, self.sizes.cumsum())
        # Chunked to limit memory: the sums need float64, since map coordinates reach millions of metres.
        for chunk in filter(len, chunk_by_cost(self.sizes * self.frame_count, POSITION_CHUNK_SIZE)):
            track_slice, sizes = slice(offsets[chunk[0]], offsets[chunk[-1] + 1]), self.sizes[chunk]
            rows = self.first_rows[track_slice, None] + np.arange(self.frame_count)
            positions = self.positions.take(rows, axis=0)
            if center:
                sums = np.add.reduceat(positions[:, self.timing.observed - 1], sizes.cumsum() - sizes)
                positions -= np.repeat(sums / sizes[:, None], sizes, axis=0)[:, None]
            states[track_slice] = append_velocities(positions)
        recordings = self.recordings[self.first_rows[offsets[:-1]]]
        return Scenes(torch.from_numpy(states), self.sizes, groups=recordings)


def append_velocities(positions: np.ndarray) -> np.ndarray:
    """Append backward differences, which leak no future position. Frame 0 copies the velocity of frame 1."""
    velocities = np.diff(positions, axis=1)
    return np.concatenate([positions, np.concatenate([velocities[:, :1], velocities], axis=1)], axis=-1)
