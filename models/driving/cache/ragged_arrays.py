"""Ragged arrays, each stored in a cache entry as its values and its offsets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.cache import EntryWriter, map_entry
from ...common.ranges import concatenate_ranges

OFFSETS_SUFFIX = ".offsets"


@dataclass(frozen=True)
class RaggedArray:
    """Segment `n` is `values[offsets[n] : offsets[n + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_sizes(cls, values: np.ndarray, sizes: np.ndarray) -> RaggedArray:
        return cls(values, np.append(0, sizes.cumsum()))

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def get_spans(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and the sizes of the segments at `indices`."""
        starts = self.offsets[indices]
        return starts, self.offsets[indices + 1] - starts

    def take_segments(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated rows and the sizes of the segments at `indices`."""
        starts, sizes = self.get_spans(indices)
        return self.values.take(concatenate_ranges(starts, sizes), axis=0), sizes


def append_ragged_array(writer: EntryWriter, name: str, array: RaggedArray) -> None:
    offsets_name = name + OFFSETS_SUFFIX
    offsets = array.offsets[1:] if writer.get_row_count(offsets_name) else array.offsets
    writer.append_rows(offsets_name, offsets.astype(np.int64) + writer.get_row_count(name))
    writer.append_rows(name, array.values)


def map_ragged_arrays(entry_directory: Path) -> dict[str, RaggedArray]:
    arrays = map_entry(entry_directory, mode="r")
    return {
        name: RaggedArray(values, arrays[name + OFFSETS_SUFFIX])
        for name, values in arrays.items()
        if not name.endswith(OFFSETS_SUFFIX)
    }
