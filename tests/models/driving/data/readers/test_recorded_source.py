import shutil

import pytest

from orchestrator import ConfigError
from orchestrator_models.driving.data.readers import READERS
from tests.models.driving.data.readers.support import parse_source, write_argoverse1, write_file

SPLITS = ("train", "val", "test")


def test_val_is_fixed_tenth_of_train_and_test_is_official_val(tmp_path):
    write_argoverse1(tmp_path, train_count=30, val_count=2)
    for ignored_file in ("._1.csv", "notes.txt"):
        write_file(tmp_path / "train" / "data" / ignored_file, "")
    train, val, test = map(parse_source("argoverse1", tmp_path).scene_names, SPLITS)
    assert val == ["train/12", "train/14", "train/15"]  # the lowest SHA-256 digests
    assert sorted(train + val) == sorted(f"train/{sequence}" for sequence in range(1, 31))
    assert test == ["val/1", "val/2"]


def test_max_scenes_selects_nested_subsets_within_each_split(tmp_path):
    write_argoverse1(tmp_path, train_count=30, val_count=4)
    small = parse_source("argoverse1", tmp_path, max_train_scenes=5, max_val_scenes=1, max_test_scenes=2)
    large = parse_source("argoverse1", tmp_path, max_train_scenes=9, max_val_scenes=2, max_test_scenes=99)
    unlimited = parse_source("argoverse1", tmp_path)
    for split, sizes in zip(SPLITS, [(5, 9), (1, 2), (2, 4)], strict=True):
        small_names, large_names, all_names = (
            source.scene_names(split) for source in (small, large, unlimited)
        )
        assert (len(small_names), len(large_names)) == sizes
        assert set(small_names) <= set(large_names) and large_names == [
            name for name in all_names if name in large_names
        ]


@pytest.mark.parametrize("name", READERS)
def test_rejects_missing_or_empty_directory(name, tmp_path):
    with pytest.raises(ConfigError, match=r"data\.path.*directory '.*absent' not found"):
        parse_source(name, tmp_path / "absent")
    with pytest.raises(ConfigError, match=rf"data\.path.*{tmp_path}/\w+\S* not found"):
        parse_source(name, tmp_path)


def test_rejects_too_few_scenes_for_three_splits(tmp_path):
    with pytest.raises(ConfigError, match="has 1 training recording "):
        parse_source("argoverse1", write_argoverse1(tmp_path, train_count=1))
    shutil.rmtree(write_argoverse1(tmp_path) / "val" / "data")
    with pytest.raises(ConfigError, match="no scenes in the official validation split"):
        parse_source("argoverse1", tmp_path)
