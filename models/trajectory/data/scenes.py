"""A collection of scenes: an entire split or one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from ...common.ranges import concatenate_ranges
from ..graph import Graph, get_graph

STATE_WIDTH = 4  # x, y and their velocities


@dataclass(frozen=True)
class Timing:
    """The observed and predicted lengths of a dataset's windows, in frames."""

    observed: int
    predicted: int
    teacher_forcing: int  # the published period for this dataset, which is the models' default


@dataclass(frozen=True, eq=False)
class Scenes:
    """Variable-size scenes, packed without padding. Every agent is present in every frame."""

    states: Tensor  # [agents, frames, STATE_WIDTH], with the agents grouped by scene
    sizes: np.ndarray  # agents per scene; always in host memory
    relations: Tensor | None = None  # ground-truth edge labels, if known, in the graph's edge order
    groups: np.ndarray | None = None  # each scene's game or recording, if any; batches do not have it

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def positions(self) -> Tensor:
        return self.states[..., :2]

    @property
    def edge_counts(self) -> np.ndarray:
        return self.sizes * (self.sizes - 1)

    @cached_property
    def graph(self) -> Graph:
        return get_graph(tuple(self.sizes.tolist()), self.states.device)

    def select_scenes(self, indices: np.ndarray) -> Scenes:
        """Return the scenes at `indices`, in that order."""
        return next(self.iter_batches([indices]))

    def iter_batches(self, batch_indices: Sequence[np.ndarray]) -> Iterator[Scenes]:
        """Yield the scenes of each array in `batch_indices`, with one host-to-device copy for all indices."""
        states = _gather_segments(self.states, self.sizes, batch_indices)
        relations = (
            repeat(None)
            if self.relations is None
            else _gather_segments(self.relations, self.edge_counts, batch_indices)
        )
        for indices in batch_indices:
            yield Scenes(next(states), self.sizes[indices], next(relations))

    def subsample_evenly(self, max_count: int | None) -> Scenes:
        """Return at most `max_count` evenly spaced scenes."""
        if max_count is None or len(self) <= max_count:
            return self
        return self.select_scenes(np.arange(max_count) * len(self) // max_count)

    def repeat_scenes(self, copy_count: int) -> Scenes:
        """Tile the scenes `copy_count` times, without their relations."""
        return Scenes(self.states.repeat(copy_count, 1, 1), np.tile(self.sizes, copy_count))

    def past(self, observed: int) -> Scenes:
        """Return a copy of the first `observed` frames. A view's storage would expose the future frames."""
        return Scenes(self.states[:, :observed].clone(), self.sizes)

    def replace_states(self, states: Tensor) -> Scenes:
        return replace(self, states=states)

    def to(self, device: torch.device) -> Scenes:
        relations = None if self.relations is None else self.relations.to(device)
        return replace(self, states=self.states.to(device), relations=relations)


def _gather_segments(
    rows: Tensor, lengths: np.ndarray, batch_indices: Sequence[np.ndarray]
) -> Iterator[Tensor]:
    starts, scene_indices = lengths.cumsum() - lengths, np.concatenate(batch_indices)
    row_indices = torch.from_numpy(concatenate_ranges(starts[scene_indices], lengths[scene_indices]))
    row_counts = [int(lengths[indices].sum()) for indices in batch_indices]
    chunks = row_indices.to(rows.device, non_blocking=True).split(row_counts)
    return (rows.index_select(0, chunk) for chunk in chunks)
