"""The dataset interface of the driving task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from ...common.settings import Settings
from ...common.splits import SPLITS, DataSplit
from .scene import Horizon, Scene

Convention = Literal["argoverse", "nuscenes"]


class DrivingSource(Settings, ABC):
    """The `data` section of the config, with methods that list and read its scenes."""

    convention: ClassVar[Convention] = "argoverse"  # selects the definitions of minADE and the miss rate

    name: str

    @property
    @abstractmethod
    def horizon(self) -> Horizon: ...

    @abstractmethod
    def files(self) -> list[Path]:
        """Return the files and directories from which any split is read."""

    @abstractmethod
    def scene_names(self, split: DataSplit) -> list[str]:
        """Return the scene names of `split` in a fixed order, without reading the scenes."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        """Yield the scenes in the order of `names`. Each process reads chunks of consecutive names."""

    @abstractmethod
    def _describe_splits(self) -> str:
        """Return sentences that say where the scenes of each split come from."""

    def list_recordings(self, split: DataSplit) -> list[str] | None:
        """Return the recording of each scene of `split`, or None if the dataset does not identify them."""
        return None

    def describe_data(self) -> str:
        train_count, val_count, test_count = (len(self.scene_names(split)) for split in SPLITS)
        return (
            f"Scenes of {self.horizon.observed} observed and {self.horizon.predicted} predicted steps from "
            f"{self.name}: {train_count:,} training, {val_count:,} validation and {test_count:,} test. "
            f"{self._describe_splits()}"
        )
