"""The settings of the `tracks` dataset, and the pipeline from its files to each split's windows."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from orchestrator import ConfigError

from ....common.errors import DataError
from ....common.splits import SPLITS, DataSplit
from ..recordings import WindowedSource
from ..scenes import Timing
from ..track_file import ReadOptions, Tracks
from ..track_file.column_names import BOX_ROLES
from ..windows import Windows
from .description import (
    describe_contents,
    describe_drops,
    describe_layouts,
    describe_split_method,
    iter_notes,
)
from .disjointness import Partition, reject_identical_files, reject_overlapping_splits
from .file_listing import FileListing, list_files
from .joining import group_files
from .loader import FileSummary, LoadedTracks, load_files, validate_compatibility
from .time_split import split_by_time

MAX_AGENTS = 1000  # per scene, unless `max_agents` is set
MAX_SPLIT_BYTES = 4 * 2**30
MAX_ROUNDING_FRACTION = 0.01  # float32 rounding error, relative to the median distance per frame

Column = str | PositiveInt
ColumnSelector = Column | None
CellValue = bool | int | float | str
Position = Annotated[list[float], Field(min_length=2, max_length=2)]


class UserTracks(WindowedSource):
    pattern: str | None = Field(None, min_length=1)
    unit: str | None = None

    frame_column: ColumnSelector = None
    agent_column: ColumnSelector | bool = None
    x_column: ColumnSelector = None
    y_column: ColumnSelector = None
    scene_column: ColumnSelector | bool = None
    box_columns: list[Column] | None = Field(None, min_length=4, max_length=4)
    box_format: Literal["xyxy", "xywh"] | None = None
    keep_rows: dict[Column, CellValue | list[CellValue]] | None = None
    missing_ids: list[int | str] | None = None
    missing_positions: list[float | Position] | None = None
    detect_placeholders: bool = True
    join_files: bool | str = False
    allow_mixed_steps: bool = False
    allow_repeated_tracks: bool = False
    decimal: Literal[".", ","] | None = None
    ignore_case: bool | None = None
    encoding: str = "utf-8"
    frame_step: PositiveFloat | None = None

    observed: int = Field(8, ge=2)
    predicted: PositiveInt = 12
    val_share: float = Field(0.15, gt=0, lt=1)
    test_share: float = Field(0.15, gt=0, lt=1)
    window_stride: PositiveInt = 1
    max_agents: PositiveInt | None = None

    def __hash__(self) -> int:
        return hash(repr(self))  # some fields are lists

    def check_constraints(self) -> None:
        if self.val_share + self.test_share >= 1:
            raise ConfigError(
                "test_share",
                "expected val_share + test_share < 1 to leave frames for training, got "
                f"{self.val_share:g} + {self.test_share:g}.",
            )
        for key in ("agent_column", "scene_column"):
            if getattr(self, key) is True:
                raise ConfigError(key, "expected a column name, a 1-based number or false, got true.")
        if bool(self.box_columns) != bool(self.box_format):
            raise ConfigError(
                "box_columns" if self.box_columns else "box_format",
                "expected both box_columns and box_format: xyxy for left, top, right and bottom, or xywh "
                "for left, top, width and height.",
            )
        if self.box_columns and (self.x_column or self.y_column):
            raise ConfigError("box_columns", "replaces x_column and y_column; remove those keys.")
        if isinstance(self.join_files, str):
            try:
                re.compile(self.join_files)
            except re.error as error:
                raise ConfigError(
                    "join_files", f"expected a boolean or a regular expression: {error}."
                ) from None
        try:
            "x".encode(self.encoding)
        except LookupError:
            raise ConfigError("encoding", f"expected a known text encoding, got '{self.encoding}'.") from None
        self._list_files()

    @property
    def timing(self) -> Timing:
        return Timing(self.observed, self.predicted, teacher_forcing=4)

    @property
    def units(self) -> str:
        return self.unit or "the data's own units"

    def files(self) -> list[Path]:
        return self._list_files().files

    def load_windows(self, split: DataSplit) -> Windows:
        loaded, tracks_by_split = self._load_tracks(self._list_files(), split)
        return self._build_windows(tracks_by_split[split], split, loaded, Counter())

    def describe_data(self) -> str:
        listing = self._list_files()
        partitions = [self._load_tracks(listing, split) for split in listing.files_by_split or SPLITS[:1]]
        summaries = [summary for loaded, _ in partitions for summary in loaded.summaries]
        validate_compatibility(summaries, self.allow_mixed_steps)
        reject_identical_files(partitions)
        if not self.allow_repeated_tracks and sum(summary.recording_count for summary in summaries) > 1:
            reject_overlapping_splits(partitions)
        drop_counts = sum((loaded.drop_counts for loaded, _ in partitions), Counter[str]())
        all_tracks, all_windows = {}, {}
        for loaded, tracks_by_split in partitions:
            for split, tracks in tracks_by_split.items():
                all_tracks[split] = tracks
                all_windows[split] = self._build_windows(tracks, split, loaded, drop_counts)
        sentences = [
            describe_contents(listing, summaries),
            describe_split_method(listing, all_tracks),
            self.describe_windows(all_windows),
            describe_drops(drop_counts),
            *iter_notes(listing, summaries),
        ]
        if self.max_agents:
            sentences.append(f"Windows with more than {self.max_agents} agents are partitioned.")
        if self.allow_repeated_tracks:
            sentences.append("The splits may share tracks.")
        return "\n".join([" ".join(sentences), "Details:", *describe_layouts(summaries)])

    def _list_files(self) -> FileListing:
        return list_files(self.root, self.pattern)

    def _build_read_options(self) -> ReadOptions:
        columns = {role: getattr(self, f"{role}_column") for role in ("frame", "agent", "x", "y", "scene")}
        if self.box_columns and self.box_format:
            columns |= zip(("x", "y", *BOX_ROLES[self.box_format]), self.box_columns, strict=True)
        return ReadOptions(
            columns=tuple((role, column) for role, column in columns.items() if column),
            has_agent_column=self.agent_column is not False,
            detect_scene_columns=self.scene_column is None,
            keep_rows=tuple(
                (_parse_column_key(key), tuple(values) if isinstance(values, list) else (values,))
                for key, values in sorted((self.keep_rows or {}).items(), key=str)
            ),
            missing_ids=tuple(self.missing_ids or ()),
            missing_positions=tuple(
                tuple(position) if isinstance(position, list) else position
                for position in self.missing_positions or ()
            ),
            detect_placeholders=self.detect_placeholders,
            decimal=self.decimal,
            ignore_case=self.ignore_case,
            encoding=self.encoding,
        )

    def _load_tracks(self, listing: FileListing, split: DataSplit) -> Partition:
        """Load the files that contain `split`, and return them with the rows of every split in them."""
        files_by_split, window_length = listing.files_by_split, self.observed + self.predicted
        is_cut = not files_by_split or (split != "test" and "val" not in files_by_split)
        paths = files_by_split.get("train" if is_cut else split, listing.files)
        groups = group_files(paths, self.root, self.join_files)
        loaded = load_files(groups, self._build_read_options(), self.frame_step)
        if not is_cut:
            return loaded, {split: loaded.tracks}
        test_fraction = 0 if files_by_split else self.test_share
        tracks_by_split = split_by_time(loaded.tracks, self.val_share, test_fraction, window_length)
        if files_by_split:
            del tracks_by_split["test"]
        return loaded, tracks_by_split

    def _build_windows(
        self, tracks: Tracks, split: DataSplit, loaded: LoadedTracks, drop_counts: Counter[str]
    ) -> Windows:
        """Build the windows of `split`, and add the dropped rows and windows to `drop_counts`."""
        all_windows = Windows.from_tracks(tracks, self.timing)
        eligible = all_windows.filter_by_size(self.min_agents)
        if not len(eligible):
            raise self._make_no_window_error(tracks, all_windows, split, loaded)
        windows = eligible.select_windows(np.arange(0, len(eligible), self.window_stride))
        unused_row_count = len(tracks) - all_windows.count_used_rows()
        drop_counts[f"rows not in {all_windows.frame_count} consecutive frames of a split"] += (
            unused_row_count
        )
        drop_counts[f"windows with fewer than {self.min_agents} agents"] += len(all_windows) - len(eligible)
        drop_counts[f"windows skipped at a stride of {self.window_stride}"] += len(eligible) - len(windows)
        if self.max_agents:
            windows = windows.partition_large_scenes(self.max_agents)
        self._validate_limits(windows, split, loaded.summaries)
        return windows

    def _validate_limits(self, windows: Windows, split: DataSplit, summaries: list[FileSummary]) -> None:
        if not self.max_agents and windows.sizes.max() > MAX_AGENTS:
            raise DataError(
                f"{self.path}: a {split} window has {windows.sizes.max():,} agents, but the limit is "
                f"{MAX_AGENTS:,}, since the models process every pair of agents. Set data.max_agents to "
                "partition such scenes into groups of neighbours."
            )
        if windows.nbytes > MAX_SPLIT_BYTES:
            raise DataError(
                f"{self.path}: the {split} windows require {windows.nbytes / 2**30:.1f} GiB, but the limit "
                f"is {MAX_SPLIT_BYTES / 2**30:g} GiB. Increase data.window_stride to "
                f"{self.window_stride * (windows.nbytes // MAX_SPLIT_BYTES + 1)} or more."
            )
        max_coordinate = np.abs(windows.positions).max()
        speed = max(summary.median_speed for summary in summaries)
        if not self.center and 0 < MAX_ROUNDING_FRACTION * speed < max_coordinate * np.finfo(np.float32).eps:
            raise DataError(
                f"{self.path}: float32 has too little precision for displacements of {speed:.3g} at a "
                f"coordinate of {max_coordinate:.3g}. Set data.center: true, or move the origin."
            )

    def _make_no_window_error(
        self, tracks: Tracks, all_windows: Windows, split: DataSplit, loaded: LoadedTracks
    ) -> DataError:
        if len(all_windows):
            message = (
                f"no {split} window has {self.min_agents} or more agents; the maximum is "
                f"{all_windows.sizes.max()}. Decrease data.min_agents"
            )
        else:
            message = (
                f"no agent is present in {all_windows.frame_count} consecutive frames of the "
                f"{len(np.unique(tracks.frames))} frames in the {split} split. "
                "Decrease data.observed or data.predicted"
            )
        files_by_split = self._list_files().files_by_split
        if not files_by_split:
            message += (
                f", or move the boundaries of the split by time with data.val_share ({self.val_share:g}) and "
                f"data.test_share ({self.test_share:g})."
            )
        elif split != "test" and "val" not in files_by_split:
            message += f", or change data.val_share ({self.val_share:g}), the fraction cut from train."
        else:
            message += f", or add files to the {split} split."
        if len(all_windows) and len(loaded.summaries) > 1 and not self.join_files:
            message += " If the files hold different agents of one recording, set data.join_files: true."
        if loaded.drop_counts:
            message += f" {describe_drops(loaded.drop_counts)}"
        summary = loaded.summaries[0]
        return DataError(
            f"{self.path}: {message} {summary.path.name} was parsed as: {summary.layout_description}."
        )


def _parse_column_key(key: str | int) -> str | int:
    """Restore a column number, since the keys of a config are stored as strings."""
    return int(key) if re.fullmatch("[1-9][0-9]{0,5}", str(key)) else key
