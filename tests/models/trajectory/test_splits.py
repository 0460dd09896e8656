import psutil
import pytest
import torch

from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.registry import DATASETS
from tests.models.support import make_task, make_tiny_data_config


@pytest.mark.parametrize("name", ["springs", "ethucy", "nba", "tracks"])
def test_tasks_map_prepared_splits_and_load_only_test_split(name, ethucy_directory, tmp_path, monkeypatch):
    config = {"data": make_tiny_data_config(name, ethucy_directory), "model": {"name": "constant_velocity"}}
    TrajectoryTask.prepare(config, tmp_path / "cache")
    loaded, load = [], DATASETS[name].load
    with monkeypatch.context() as patch:
        patch.setattr(
            DATASETS[name], "load", lambda *arguments: loaded.append(arguments[1]) or load(*arguments)
        )
        tasks = [make_task(tmp_path, config) for _ in range(2)]
        opened = [{split: task.splits[split] for split in ("train", "val", "test")} for task in tasks]
    assert loaded == ["test"]

    opened[0]["train"].states.zero_()  # must not affect another task
    for split, scenes in opened[1].items():
        expected = tasks[1].config.data.load(split, tmp_path / "other")
        torch.testing.assert_close(
            (scenes.states, scenes.relations), (expected.states, expected.relations), rtol=0, atol=0
        )
        assert scenes.sizes.tolist() == expected.sizes.tolist()
    if psutil.LINUX:
        mapped = {memory_map.path for memory_map in psutil.Process().memory_maps()}
        assert len(mapped & set(map(str, (tmp_path / "cache").resolve().rglob("states.npy")))) == 3
