import dataclasses

import numpy as np
import pytest

from orchestrator import ConfigError, InputError
from orchestrator_models.driving import DrivingTask
from orchestrator_models.driving.cache import preprocessing, splits
from orchestrator_models.driving.config import parse_config
from orchestrator_models.driving.data.towns import Towns
from tests.models.driving.data.readers.support import replace_in_file, write_argoverse1
from tests.models.driving.support import TINY_CONFIG, make_task, make_tiny_config


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parallel_output_equals_serial_output_and_late_writer_changes_nothing(tmp_path, monkeypatch):
    config = parse_config(TINY_CONFIG).preprocessing
    preprocessing.preprocess_split(config, "val", tmp_path / "serial", process_count=1)
    monkeypatch.setattr(preprocessing, "SCENE_BATCH_SIZE", 1)
    preprocessing.preprocess_split(config, "val", tmp_path / "parallel", process_count=2)
    preprocessing.preprocess_split(config, "test", tmp_path / "parallel", process_count=1)
    assert read_files(tmp_path / "serial") == read_files(tmp_path / "parallel")
    assert sorted(directory.name for directory in tmp_path.iterdir()) == ["parallel", "serial"]


def test_arms_share_one_memory_mapped_entry(tmp_path, monkeypatch):
    DrivingTask.prepare(TINY_CONFIG, tmp_path)
    monkeypatch.setattr(splits, "preprocess_split", None)
    arm = {"tarot": {"without": "SLSS", "paths": [*parse_config(TINY_CONFIG).tarot.paths, "random"]}}
    DrivingTask.prepare(make_tiny_config(arm), tmp_path)
    task = make_task(tmp_path, tmp_path, {**arm, "weighting": {"name": "equal"}})
    assert isinstance(task.splits["test"].futures.base, np.memmap)
    assert "weight_SLSS" not in (reported := task.train_epoch()) and "weight_random" in reported


def test_excluding_path_preserves_labels_of_other_paths(tiny_task):
    def sample_positives(tarot, task):
        scenes = tiny_task({"tarot": {"positives": 10_000, **tarot}}).splits["train"]
        pairs = scenes.make_batch(np.arange(12), np.random.default_rng(0)).pairs
        is_selected = pairs.labels & (pairs.tasks == task)
        return pairs.first[is_selected].tolist(), pairs.second[is_selected].tolist()

    assert (
        sample_positives({"without": "SLSS"}, 2)
        == sample_positives({}, 3)
        == sample_positives({"paths": ["SRSS"]}, 0)
        != ([], [])
    )


def test_new_entry_is_created_if_setting_or_file_changes(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(Towns, "files", lambda _: [tmp_path / "data"])
    changes = [("a", {}), ("ab", {}), (None, {"graph.radius": 20.0}), (None, {"data.seed": 1})]
    for entry_count, (text, config) in enumerate(changes, start=1):
        if text:
            (tmp_path / "data" / "file").write_text(text)
        make_task(tmp_path, tmp_path, {"data.train_scenes": 1, **config})
        assert len(list(tmp_path.glob("driving/*"))) == entry_count


def test_entry_is_restored_if_file_is_deleted(tmp_path):
    expected = make_task(tmp_path, tmp_path).splits["train"].futures
    next(tmp_path.rglob("train/futures.npy")).unlink()
    np.testing.assert_array_equal(make_task(tmp_path, tmp_path).splits["train"].futures, expected)


def test_task_checks_data_only_on_cache_miss(tmp_path, monkeypatch):
    make_task(tmp_path, tmp_path)

    def reject_data(self):
        raise ConfigError("seed", "is invalid.")

    monkeypatch.setattr(Towns, "check_constraints", reject_data)
    make_task(tmp_path, tmp_path)
    with pytest.raises(ConfigError, match=r"data\.seed: is invalid"):
        make_task(tmp_path, tmp_path, {"data.seed": 1})


def test_task_raises_config_error_if_data_is_missing(tmp_path):
    with pytest.raises(ConfigError, match=r"data\.path: "):
        make_task(tmp_path, tmp_path, {"data": {"name": "argoverse_parquet", "path": str(tmp_path / "none")}})


def test_invalid_scene_error_names_scene_and_leaves_no_entry(tmp_path, monkeypatch):
    def read(self, names, read_original=Towns.read):
        for scene in read_original(self, names):
            yield (
                dataclasses.replace(scene, tracks=scene.tracks * np.nan) if scene.name == "train-7" else scene
            )

    monkeypatch.setattr(Towns, "read", read)
    with pytest.raises(InputError, match="Scene train-7: the focal agent's position must be finite"):
        DrivingTask.prepare(TINY_CONFIG, tmp_path)
    assert not list(tmp_path.glob("driving/*/*"))


def test_test_scene_with_copy_in_training_data_is_rejected(tmp_path):
    root = write_argoverse1(tmp_path / "data")
    config = {**TINY_CONFIG, "data": {"name": "argoverse1", "path": str(root), "max_train_scenes": 5}}
    for _ in range(2):  # the second call finds the splits in the cache
        with pytest.raises(
            InputError, match=r"val/1 \(test split\) has the same focal track as scene train/"
        ):
            DrivingTask.prepare(config, tmp_path)
    replace_in_file(root / "val" / "data" / "1.csv", ".25,200,", ".25,201,")
    DrivingTask.prepare(config, tmp_path / "new")
    assert DrivingTask.describe_data(config) == (
        "Scenes of 20 observed and 30 predicted steps from argoverse1: 1 training, 1 validation and 1 test. "
        "The test scenes are from the official validation split, and a tenth of the training recordings is "
        "held out for validation. A fixed sample of at most 5 training scenes is used."
    )
