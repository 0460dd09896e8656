"""The ETH and UCY pedestrian datasets (Pellegrini et al., 2009; Lerner et al., 2007)."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from orchestrator import ConfigError

from ...common.errors import DataError
from ...common.splits import SPLITS, DataSplit
from .overlap import find_overlap
from .recordings import WindowedSource
from .scenes import Timing
from .timeline import concatenate_timelines
from .track_file import Tracks, read_tracks
from .windows import Windows

HELD_OUT_RECORDINGS = {
    "eth": ["biwi_eth"],
    "hotel": ["biwi_hotel"],
    "univ": ["students001", "students003"],
    "zara1": ["crowds_zara01"],
    "zara2": ["crowds_zara02"],
}
RECORDINGS = [
    *(name for names in HELD_OUT_RECORDINGS.values() for name in names),
    "crowds_zara03",
    "uni_examples",
]
TRAIN_FRACTION = 0.8  # of the frames of each recording that is not held out; the rest is the val split

MERGED_RECORDINGS = ["biwi_hotel", "crowds_zara02", "crowds_zara03", "students001", "students003"]
MERGED_DIRECTORIES: dict[DataSplit, str] = {"train": "train", "val": "validation", "test": "test"}


class EthUcy(WindowedSource):
    split: Literal["eth", "hotel", "univ", "zara1", "zara2", "merged"] | None = None

    def check_constraints(self) -> None:
        if not self.root.is_dir():
            raise ConfigError(
                "path",
                f"expected an existing directory, got '{self.path}'. "
                "See docs/models/data.md for the download.",
            )
        missing_files = [str(file) for file in self.files() if not file.is_file()]
        if missing_files:
            suffix = f" and {len(missing_files) - 1} more" if missing_files[1:] else ""
            raise ConfigError(
                "path",
                f"missing file for split '{self._protocol}': {missing_files[0]}{suffix}. "
                "See docs/models/data.md for the directory layout.",
            )

    @property
    def timing(self) -> Timing:
        return Timing(observed=8, predicted=12, teacher_forcing=4)

    @property
    def units(self) -> str:
        if self._protocol == "merged":
            return "units of 3.32 m (merged split)"
        return f"metres ({self._protocol} held out)"

    def files(self) -> list[Path]:
        return sorted({file for split in SPLITS for file in self._list_split_files(split)})

    def describe_data(self) -> str:
        tracks_by_split = {split: self._read_split(split) for split in SPLITS}
        if overlap := find_overlap(tracks_by_split):
            files = self.files()
            message = overlap.format_message(*(files[recording] for recording in overlap.recordings))
            raise DataError(f"{message} See docs/models/data.md for the expected files.")
        method = (
            "in the split by time of Kamra et al. (2020)"
            if self._protocol == "merged"
            else f"with {self._protocol} held out for the test, and the last {1 - TRAIN_FRACTION:.0%} of the "
            "frames of each other recording for validation"
        )
        windows = {split: self._build_windows(tracks, split) for split, tracks in tracks_by_split.items()}
        description = (
            f"ETH/UCY, {method}. {self.describe_windows(windows)} A window has the pedestrians present in "
            "all of its frames"
        )
        return description + (
            f", and is dropped if they are fewer than {self.min_agents}." if self.min_agents > 1 else "."
        )

    @property
    def _protocol(self) -> str:
        if self.split is not None:
            return self.split
        has_only_merged = (
            not (self.root / "raw").is_dir() and (self._resolve_directory("fqa") / "train").is_dir()
        )
        return "merged" if has_only_merged else "zara1"

    def _resolve_directory(self, name: str) -> Path:
        """Return the directory `name`. `path` may be that directory or its parent."""
        return self.root / name if (self.root / name).is_dir() else self.root

    def _list_split_files(self, split: DataSplit) -> list[Path]:
        if self._protocol == "merged":
            directory, names = self._resolve_directory("fqa") / MERGED_DIRECTORIES[split], MERGED_RECORDINGS
        else:
            directory, held_out = self._resolve_directory("raw"), HELD_OUT_RECORDINGS[self._protocol]
            names = held_out if split == "test" else [name for name in RECORDINGS if name not in held_out]
        return [directory / f"{name}.txt" for name in names]

    def load_windows(self, split: DataSplit) -> Windows:
        return self._build_windows(self._read_split(split), split)

    def _read_split(self, split: DataSplit) -> Tracks:
        """Each row's recording index is the index of its file in `files`."""
        files, all_files = self._list_split_files(split), self.files()
        parts = [self._read_split_rows(file, split) for file in files]
        recordings = np.repeat([all_files.index(file) for file in files], [len(part) for part in parts])
        return replace(concatenate_timelines(parts), recordings=recordings)

    def _build_windows(self, tracks: Tracks, split: DataSplit) -> Windows:
        windows = Windows.from_tracks(tracks, self.timing).filter_by_size(self.min_agents)
        if not len(windows):
            raise DataError(
                f"{self.path}: no {split} window has {self.min_agents} or more pedestrians (data.min_agents)."
            )
        return windows

    def _read_split_rows(self, file: Path, split: DataSplit) -> Tracks:
        rows = read_tracks(file)
        # The benchmark counts distinct frame numbers, regardless of the intervals between them.
        tracks = replace(rows, frames=np.unique(rows.frames, return_inverse=True)[1])
        if not len(Windows.from_tracks(tracks, self.timing)):
            raise DataError(
                f"{file}: no pedestrian is present in 20 consecutive frames. "
                "Expected the columns 'frame id x y'."
            )
        if self._protocol != "merged" and split != "test":
            # Split the rows before windowing, so that no frame is in both splits.
            tracks = tracks.select_rows(_compute_train_mask(tracks) == (split == "train"))
        return tracks


def _compute_train_mask(tracks: Tracks) -> np.ndarray:
    frames = np.unique(tracks.frames)
    return tracks.frames < frames[int(TRAIN_FRACTION * len(frames))]
