"""The base class of downloaded datasets: a root directory, and three splits derived from the official two."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from orchestrator import ConfigError

from ....common.errors import DataError
from ....common.splits import DataSplit
from ..source import DrivingSource

OfficialSplit = Literal["train", "val"]
OFFICIAL_SPLITS: tuple[OfficialSplit, ...] = ("train", "val")
LAYOUT_HINT = "docs/models/driving_data.md describes the directory layout."


class RecordedSource(DrivingSource):
    """The official validation split is used as `test`, because the official test split has no futures."""

    path: str
    max_train_scenes: PositiveInt | None = None
    max_val_scenes: PositiveInt | None = None
    max_test_scenes: PositiveInt | None = None

    @abstractmethod
    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        """Return the scene names of `split`, in the order that is fastest to read."""

    def _get_recording(self, name: str) -> str:
        """Return the scene's group key. Scenes that may overlap share a key, and so share a split."""
        return name

    @property
    def _root(self) -> Path:
        return Path(self.path).expanduser()

    def check_constraints(self) -> None:
        if not self._root.is_dir():
            raise ConfigError("path", f"directory '{self.path}' not found. {LAYOUT_HINT}")
        try:
            for file in self.files():
                if not file.exists():
                    raise DataError(f"{file} not found. {LAYOUT_HINT}")
            self._list_test_scenes()
            self._list_trainval_scenes()
        except DataError as error:
            raise ConfigError("path", str(error)) from None

    def scene_names(self, split: DataSplit) -> list[str]:
        if split == "test":
            names = self._list_test_scenes()
        else:
            names = self._list_trainval_scenes()
            recordings = set(map(self._get_recording, names))
            held_out = _sample_by_hash(recordings, math.ceil(len(recordings) / 10))
            names = [name for name in names if (self._get_recording(name) in held_out) == (split == "val")]
        limits = {"train": self.max_train_scenes, "val": self.max_val_scenes, "test": self.max_test_scenes}
        max_count = limits[split]
        selected = set(names) if max_count is None else _sample_by_hash(names, max_count)
        return [name for name in names if name in selected]

    def _describe_test_split(self) -> str:
        return "the official validation split"

    def _describe_splits(self) -> str:
        limits = {
            "training": self.max_train_scenes,
            "validation": self.max_val_scenes,
            "test": self.max_test_scenes,
        }
        limited = " and ".join(f"{count:,} {split}" for split, count in limits.items() if count)
        return (
            f"The test scenes are from {self._describe_test_split()}, and a tenth of the training recordings "
            "is held out for validation."
            + (f" A fixed sample of at most {limited} scenes is used." if limited else "")
        )

    def _list_test_scenes(self) -> list[str]:
        names = self._list_official_scenes("val")
        if not names:
            raise DataError(f"{self.path} has no scenes in the official validation split. {LAYOUT_HINT}")
        return names

    def _list_trainval_scenes(self) -> list[str]:
        names = self._list_official_scenes("train")
        recording_count = len(set(map(self._get_recording, names)))
        if recording_count < 2:
            raise DataError(
                f"{self.path} has {recording_count} training recording{'' if recording_count else 's'} "
                "outside `test`, expected at least 2: `train` and `val` need one each, and splits cannot "
                "share a recording."
            )
        return names


def _sample_by_hash(names: Iterable[str], count: int) -> set[str]:
    """Return the `count` names with the lowest SHA-256: a deterministic subset of any larger sample."""
    return set(sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:count])
