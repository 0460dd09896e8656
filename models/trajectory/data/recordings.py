"""Base class for datasets whose scenes are sliding windows over recordings with a varying set of agents."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path

from pydantic import PositiveInt

from ...common.splits import SPLITS, DataSplit
from .scenes import Scenes
from .source import DataSource
from .transforms import rotate_randomly
from .windows import Windows


class WindowedSource(DataSource):
    path: str
    min_agents: PositiveInt = 2
    center: bool = True
    rotate: bool = False
    max_val_windows: PositiveInt | None = None

    @abstractmethod
    def load_windows(self, split: DataSplit) -> Windows: ...

    @property
    def root(self) -> Path:
        return Path(self.path).expanduser()

    @property
    def centers_scenes(self) -> bool:
        return self.center

    def load(self, split: DataSplit, cache_directory: Path) -> Scenes:
        scenes = self.load_windows(split).build_scenes(self.center)
        return scenes.subsample_evenly(self.max_val_windows) if split == "val" else scenes

    def describe_windows(self, windows_by_split: Mapping[DataSplit, Windows]) -> str:
        train_count, val_count, test_count = (len(windows_by_split[split]) for split in SPLITS)
        val_text = f"{val_count:,} validation"
        if self.max_val_windows and self.max_val_windows < val_count:
            val_text = f"{self.max_val_windows:,} of {val_text}"
        return (
            f"Windows of {self.timing.observed} observed and {self.timing.predicted} predicted frames: "
            f"{train_count:,} training, {val_text} and {test_count:,} test."
        )

    def augment_batch(self, batch: Scenes) -> Scenes:
        return rotate_randomly(batch) if self.rotate else batch
