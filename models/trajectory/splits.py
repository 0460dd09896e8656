"""A job's data splits: preprocessed once per run, loaded on first use, and kept on the device."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..common.cache import list_file_versions, load_or_compute_arrays, remove_staging_directories
from ..common.splits import DataSplit
from .data import FINGERPRINTED_MODULES
from .data.scenes import Scenes
from .data.source import DataSource
from .data.transforms import Normaliser

CACHE_SUBDIRECTORY = "scenes"


class Splits:
    def __init__(self, source: DataSource, cache_directory: Path, device: torch.device) -> None:
        self.source = source
        self.device = device
        self._cache_directory = cache_directory
        self._scenes_by_split: dict[DataSplit, Scenes] = {}
        train = self._open_split("train")
        self.normaliser = Normaliser(train["midpoint"], train["half_range"])

    def __getitem__(self, split: DataSplit) -> Scenes:
        """Return the scenes of `split`, in the dataset's units."""
        if split not in self._scenes_by_split:
            self._open_split(split)
        return self._scenes_by_split[split]

    def get_normalised_past(self, scenes: Scenes) -> Scenes:
        """Return the normalised observed frames of `scenes`, which are a forecast's only input."""
        return self.normaliser.normalise_scenes(scenes.past(self.source.timing.observed))

    def iter_training_batches(self, batch_indices: Sequence[np.ndarray]) -> Iterator[Scenes]:
        """Yield an augmented, normalised batch without relation labels for each array of scene indices."""
        train = self["train"]
        for batch in Scenes(train.states, train.sizes).iter_batches(batch_indices):
            yield self.normaliser.normalise_scenes(self.source.augment_batch(batch))

    def _open_split(self, split: DataSplit) -> dict[str, Tensor]:
        arrays = load_preprocessed_split(self.source, split, self._cache_directory)
        sizes, groups = arrays.pop("sizes"), arrays.pop("groups", None)
        tensors = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        self._scenes_by_split[split] = Scenes(tensors["states"], sizes, tensors.get("relations"), groups)
        return tensors


def prepare_training_splits(source: DataSource, cache_directory: Path) -> None:
    """Cache the train and val splits. The first job that evaluates the test split caches it."""
    remove_staging_directories(cache_directory / CACHE_SUBDIRECTORY)
    for split in ("train", "val"):
        load_preprocessed_split(source, split, cache_directory)


def load_preprocessed_split(
    source: DataSource, split: DataSplit, cache_directory: Path
) -> dict[str, np.ndarray]:
    """Return the arrays of the split's scenes and, for `train`, those of the fitted normaliser."""

    def compute_arrays() -> dict[str, np.ndarray]:
        scenes = source.load(split, cache_directory)
        arrays = {"states": scenes.states.numpy(), "sizes": scenes.sizes}
        if scenes.relations is not None:
            arrays["relations"] = scenes.relations.numpy()
        if scenes.groups is not None:
            arrays["groups"] = scenes.groups
        if split == "train":
            arrays |= {name: values.numpy() for name, values in vars(source.fit_normaliser(scenes)).items()}
        return arrays

    cache_key = {"source": repr(source), "split": split, "files": _list_source_files(source)}
    return load_or_compute_arrays(
        cache_directory / CACHE_SUBDIRECTORY, cache_key, compute_arrays, FINGERPRINTED_MODULES
    )


def describe_source(source: DataSource) -> str:
    return _describe_source_cached(source, _list_source_files(source))


def _list_source_files(source: DataSource) -> tuple[object, ...]:
    """Include the unresolved paths: a symlink's own directory determines its split."""
    files = source.files()
    return tuple(map(str, files)), list_file_versions(files)


@lru_cache(maxsize=256)
def _describe_source_cached(source: DataSource, file_versions: object) -> str:
    """Cached, since the arms of a study share their data. `file_versions` is only a cache key."""
    return source.describe_data()
