"""The dataset interface of the trajectory task."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from ...common.settings import Settings
from ...common.splits import DataSplit
from .scenes import Scenes, Timing
from .transforms import Normaliser


class DataSource(Settings, ABC):
    """The `data` section of the config, and the loader of the scenes that it specifies."""

    has_relation_labels: ClassVar[bool] = False
    has_recorded_velocities: ClassVar[bool] = False  # not finite differences of the positions
    has_fixed_agent_count: ClassVar[bool] = False  # the same in every scene

    name: str

    @property
    @abstractmethod
    def timing(self) -> Timing: ...

    @property
    @abstractmethod
    def units(self) -> str:
        """The unit of distance, as captions show it."""

    @property
    def centers_scenes(self) -> bool:
        """Whether each scene's origin is its mean position in the last observed frame."""
        return False

    @abstractmethod
    def files(self) -> list[Path]:
        """Return the input files of all splits."""

    @abstractmethod
    def load(self, split: DataSplit, cache_directory: Path) -> Scenes:
        """Load `split`, unnormalised, without using any file or random stream specific to another split."""

    @abstractmethod
    def describe_data(self) -> str:
        """Return a few sentences for captions: the sizes, the split and what is dropped.

        They depend only on the data, not on the machine or on augmentation.
        """

    def fit_normaliser(self, train_scenes: Scenes) -> Normaliser:
        """Return the transform from data units to model units."""
        return Normaliser.fit(train_scenes)

    def augment_batch(self, batch: Scenes) -> Scenes:
        """Apply random augmentation to an unnormalised training batch."""
        return batch
