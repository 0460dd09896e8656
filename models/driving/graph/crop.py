"""Edge sets over a whole map's lane segments, stored so that one pass crops all of them to a scene."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, hstack

from ...common.ranges import concatenate_ranges


class EdgeSets:
    def __init__(self, adjacencies: Sequence[csr_array], segment_count: int) -> None:
        self._set_count = len(adjacencies)
        stacked = hstack([*adjacencies, csr_array((segment_count, 0), dtype=bool)], format="csr")
        stacked.sort_indices()
        self._row_offsets = stacked.indptr
        set_indices, self._targets = np.divmod(stacked.indices, max(segment_count, 1))
        self._set_indices = set_indices.astype(np.uint16)  # NumPy sorts this dtype by radix sort
        self._local_indices = np.full(segment_count, -1)

    def extract_subgraph(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sources, the targets and the size of each set in the subgraph induced by `segments`.

        `segments` must be ascending, and sources and targets are indices into it. Edges are sorted by set,
        source and target.
        """
        degrees = self._row_offsets[segments + 1] - self._row_offsets[segments]
        edges = concatenate_ranges(self._row_offsets[segments], degrees)
        self._local_indices[segments] = np.arange(len(segments))
        sources = np.repeat(np.arange(len(segments)), degrees)
        targets = self._local_indices[self._targets[edges]]
        self._local_indices[segments] = -1
        selected = np.flatnonzero(targets >= 0)
        set_indices = self._set_indices[edges[selected]]
        selected = selected[set_indices.argsort(kind="stable")]
        return sources[selected], targets[selected], np.bincount(set_indices, minlength=self._set_count)
