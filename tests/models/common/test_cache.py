import importlib
import os
import subprocess
import sys
import time
from types import ModuleType

import numpy as np
import pytest

from orchestrator.provenance.code_snapshot import SourceTextLoader
from orchestrator_models.common import cache
from orchestrator_models.trajectory import TrajectoryTask
from tests.models.driving.support import make_task as make_driving_task
from tests.models.support import TINY_NRI, TINY_SPRINGS, make_tiny_data_config


def test_first_writer_wins_race(tmp_path):
    def compute_after_other_writer():
        assert cache.load_or_compute_array(tmp_path, {}, lambda: np.array([1]), modules=()) == 1
        return np.array([2])

    assert cache.load_or_compute_array(tmp_path, {}, compute_after_other_writer, modules=()) == 1
    assert len(list(tmp_path.iterdir())) == 1


def test_entry_is_recomputed_if_code_changes(tmp_path, monkeypatch):
    assert cache.load_or_compute_array(tmp_path, {}, lambda: np.array([1]), modules=()) == 1
    assert cache.load_or_compute_array(tmp_path, {}, lambda: np.array([2]), modules=()) == 1
    monkeypatch.setattr(cache.__loader__, "get_source", lambda name: "edited")
    assert cache.load_or_compute_array(tmp_path, {}, lambda: np.array([3]), modules=()) == 3


def test_code_version_is_private_if_module_is_edited_after_import(tmp_path):
    module = tmp_path / "reader.py"
    module.write_text("SCALE = 1")
    os.utime(module, (0, 0))
    print_version = (
        f"from {cache.__name__} import compute_code_version; print(compute_code_version('reader'))"
    )
    edit = "import pathlib; pathlib.Path('reader.py').write_text('SCALE = 20')"

    def get_version(*statements):
        program = "; ".join(["import reader", *statements, print_version])
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path)

    stale_version = get_version(edit)
    os.utime(module, (time.time() - 60,) * 2)
    assert get_version() == get_version() != stale_version


FORK_PROGRAM = f"""
import os, pathlib, time
import reader
from {cache.__name__} import compute_code_version
pathlib.Path("reader.py").write_text("SCALE = 20")
time.sleep(1.1)  # psutil rounds the boot time down to a second
if os.fork() == 0:
    print(compute_code_version("reader"), flush=True)
    os._exit(0)
os.wait()
"""


def test_code_version_is_private_if_module_is_edited_before_fork(tmp_path):
    module = tmp_path / "reader.py"
    module.write_text("SCALE = 1")
    os.utime(module, (0, 0))
    stale_version = subprocess.check_output([sys.executable, "-B", "-c", FORK_PROGRAM], cwd=tmp_path)
    os.utime(module, (0, 0))
    program = f"import reader, {cache.__name__} as cache; print(cache.compute_code_version('reader'))"
    get_version = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path)
    assert stale_version and stale_version != get_version


def test_code_version_of_snapshot_ignores_file_on_disk(tmp_path, monkeypatch):
    path = tmp_path / "reader.py"
    monkeypatch.setitem(sys.modules, "reader", ModuleType("reader"))
    sys.modules["reader"].__loader__ = SourceTextLoader(str(path), "SCALE = 1")
    expected = cache.compute_code_version("reader")
    path.write_text("SCALE = 20")
    assert cache.compute_code_version("reader") == expected


def test_appended_rows_round_trip(tmp_path):
    records = np.array([(1, [2.5, 3.5]), (4, [5.5, 6.5])], [("game", "i8"), ("position", "f4", 2)])
    arrays = {"records": records, "transposed": np.arange(60).reshape(3, 20).T, "empty": np.empty((0, 2))}
    with cache.write_entry(tmp_path / "entry") as writer:
        for name, array in arrays.items():
            for chunk in np.array_split(array, 3):
                writer.append_rows(name, chunk)
    actual = cache.map_entry(tmp_path / "entry", mode="r")
    assert list(actual) == list(arrays)
    for name, expected in arrays.items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)


@pytest.mark.parametrize("edited_file", ["data/nested/file", "link_target"])
def test_file_versions_change_if_nested_or_linked_file_changes(tmp_path, edited_file):
    (tmp_path / "data" / "nested").mkdir(parents=True)
    for name in ("data/nested/file", "link_target"):
        (tmp_path / name).write_text("a")
    (tmp_path / "data" / "link").symlink_to(tmp_path / "link_target")
    versions = cache.list_file_versions([tmp_path / "data"])
    assert cache.list_file_versions([tmp_path / "data"]) == versions
    (tmp_path / edited_file).write_text("ab")
    assert cache.list_file_versions([tmp_path / "data"]) != versions


@pytest.mark.parametrize("deleted_file", ["b.npy", "names.json"])
def test_entry_is_restored_if_file_is_deleted(tmp_path, deleted_file):
    arrays = {"a": np.array([1]), "b": np.array([2])}
    cache.load_or_compute_arrays(tmp_path, {}, arrays.copy, modules=())
    next(tmp_path.rglob(deleted_file)).unlink()
    assert cache.load_or_compute_arrays(tmp_path, {}, arrays.copy, modules=()) == arrays
    assert cache.load_or_compute_arrays(tmp_path, {}, pytest.fail, modules=()) == arrays


def simulate_edit(monkeypatch, module_name):
    loader = importlib.import_module(f"orchestrator_models.{module_name}").__loader__
    monkeypatch.setattr(loader, "get_source", lambda name: "edited")


@pytest.mark.parametrize(
    "module_name",
    [
        "trajectory.data.ethucy",
        "trajectory.data.nba.sportvu",
        "trajectory.data.simulator",
        "trajectory.data.track_file.reader",
        "trajectory.graph",
        "common.ranges",
        "common.splits",
    ],
)
@pytest.mark.parametrize("dataset", ["springs", "nba"])
def test_key_changes_if_trajectory_data_module_is_edited(module_name, dataset, tmp_path, monkeypatch):
    config = {"data": make_tiny_data_config(dataset, tmp_path), "model": TINY_NRI}
    TrajectoryTask.prepare(config, tmp_path / "cache")
    entry_count = len(list(tmp_path.rglob("names.json")))
    simulate_edit(monkeypatch, module_name)
    TrajectoryTask.prepare(config, tmp_path / "cache")
    assert len(list(tmp_path.rglob("names.json"))) == 2 * entry_count > 0


@pytest.mark.parametrize(
    "module_name",
    [
        "driving.data.readers.argoverse1",
        "driving.data.towns.traffic",
        "driving.cache.preprocessing",
        "driving.graph.lanes",
        "driving.metrics.slices",
        "driving.tarot.paths",
        "common.ranges",
    ],
)
def test_key_changes_if_driving_data_module_is_edited(module_name, tmp_path, monkeypatch):
    changes = {"data.train_scenes": 1}
    make_driving_task(tmp_path, tmp_path, changes)
    simulate_edit(monkeypatch, module_name)
    make_driving_task(tmp_path, tmp_path, changes)
    assert len(list(tmp_path.glob("driving/*"))) == 2


def test_key_is_unchanged_if_model_is_edited(tmp_path, monkeypatch):
    config = {"data": TINY_SPRINGS, "model": TINY_NRI}
    TrajectoryTask.prepare(config, tmp_path)
    expected = set(tmp_path.rglob("names.json"))
    simulate_edit(monkeypatch, "trajectory.nri.model")
    TrajectoryTask.prepare(config, tmp_path)
    assert set(tmp_path.rglob("names.json")) == expected


def test_code_version_rejects_prefix_without_imported_module():
    with pytest.raises(ValueError, match=r"got 'orchestrator_models\.data'"):
        cache.compute_code_version("orchestrator_models.data")
