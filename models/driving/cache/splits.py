"""Locates each split in the cache, and loads or preprocesses it on first use."""

from pathlib import Path

import numpy as np
import psutil

from ...common.cache import (
    compute_cache_key,
    is_entry_complete,
    list_file_versions,
    remove_staging_directories,
)
from ...common.errors import DataError
from ...common.settings import check_section
from ...common.splits import SPLITS, DataSplit
from ..tarot.settings import TarotSettings
from .preprocessed_split import PreprocessedSplit
from .preprocessing import PreprocessingConfig, preprocess_split
from .ragged_arrays import map_ragged_arrays

TASK_PACKAGE = __name__.rsplit(".", 2)[0]
FINGERPRINTED_MODULES = tuple(
    f"{TASK_PACKAGE}.{module}" for module in ("cache", "data", "graph", "metrics", "tarot.paths")
)

_dataset_directories: dict[tuple[str, Path], Path] = {}


class Splits:
    def __init__(self, config: PreprocessingConfig, tarot: TarotSettings, cache_directory: Path) -> None:
        """Check the constraints of `config.source`, unless the cache shows that its files passed them."""
        self.source = config.source
        self._config, self._tarot = config, tarot
        self._open_splits: dict[DataSplit, PreprocessedSplit] = {}
        try:
            self._directory = _get_dataset_directory(config, cache_directory)
        except OSError:
            check_section(self.source, "data")  # its error describes the expected files
            raise
        if not self._directory.is_dir():
            check_section(self.source, "data")

    def __getitem__(self, split: DataSplit) -> PreprocessedSplit:
        if split not in self._open_splits:
            if not is_entry_complete(entry_directory := self._directory / split):
                preprocess_split(self._config, split, entry_directory, process_count=1)
            self._open_splits[split] = PreprocessedSplit(entry_directory, self._config.graph, self._tarot)
        return self._open_splits[split]


def preprocess_all_splits(config: PreprocessingConfig, cache_directory: Path) -> None:
    # A study calls this for each of its configs, and the cache key may take a scan of 200,000 files. So the
    # directory is memoized here. `Splits` always scans.
    key = repr(config), cache_directory
    directory = _dataset_directories.get(key)
    if directory and all(is_entry_complete(directory / split) for split in SPLITS):
        return
    directory = _get_dataset_directory(config, cache_directory)
    remove_staging_directories(directory)
    for split in SPLITS:
        if not is_entry_complete(directory / split):
            preprocess_split(config, split, directory / split, _count_usable_cores())
    _reject_repeated_test_scenes(config, directory)
    _dataset_directories[key] = directory


def _reject_repeated_test_scenes(config: PreprocessingConfig, directory: Path) -> None:
    digests = {split: map_ragged_arrays(directory / split)["digests"].values for split in SPLITS}
    for split in SPLITS[:2]:
        _, indices, test_indices = np.intersect1d(digests[split], digests["test"], return_indices=True)
        if len(indices):
            raise DataError(
                f"Scene {config.source.scene_names('test')[test_indices[0]]} (test split) has the same focal "
                f"track as scene {config.source.scene_names(split)[indices[0]]} ({split} split). Remove one "
                f"of them. Test scenes with a copy in the {split} split: {len(indices):,}."
            )


def _count_usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def _get_dataset_directory(config: PreprocessingConfig, cache_directory: Path) -> Path:
    key = {"config": repr(config), "files": list_file_versions(config.source.files())}
    return cache_directory / "driving" / compute_cache_key(key, FINGERPRINTED_MODULES)
