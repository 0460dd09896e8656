import numpy as np
import pandas as pd
import pytest

from orchestrator.base.example_scores import FILE_NAME, export_example_path
from orchestrator.report.example_reader import read_example_scores
from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.data.track_file import Tracks
from orchestrator_models.trajectory.data.windows import Windows
from tests.models.driving import support as driving_support
from tests.models.support import TINY_GRIN, make_task, make_tiny_data_config


def list_reproduced_metrics(task, directory):
    with export_example_path(directory):
        scores = task.evaluate("test")
    _, sums = read_example_scores(directory / FILE_NAME, scores)
    for name, item in sums.items():
        assert item.totals.sum() / item.weights.sum() == pytest.approx(scores[name], rel=1e-7), name
    return set(sums), set(scores)


@pytest.mark.parametrize("dataset", ["springs", "nba", "ethucy"])
def test_trajectory_scene_scores_reproduce_metrics(tmp_path, ethucy_directory, dataset):
    config = (
        {}
        if dataset == "springs"
        else {"data": make_tiny_data_config(dataset, ethucy_directory), "model": TINY_GRIN}
    )
    reproduced, reported = list_reproduced_metrics(make_task(tmp_path, config), tmp_path)
    assert reproduced == reported - {"cmmd"}
    groups = pd.read_csv(tmp_path / FILE_NAME).get("example_group")
    if dataset == "nba":
        assert groups.value_counts().eq(2).all() and groups.between(21500001, 21500010).all()
    assert (groups is None) == (dataset == "springs")


def test_windows_are_grouped_by_recording():
    tracks = Tracks(np.repeat([5, 3], [4, 3]), np.arange(7), np.repeat([1, 0], [4, 3]), np.zeros((7, 2)))
    assert Windows.from_tracks(tracks, Timing(2, 1, 1)).build_scenes(center=False).groups.tolist() == [
        5,
        5,
        3,
    ]


def test_driving_scene_scores_reproduce_metrics(tmp_path):
    reproduced, reported = list_reproduced_metrics(
        driving_support.make_task(tmp_path, tmp_path, {}), tmp_path
    )
    assert reproduced == {name for name in reported if not name.endswith("count") and "auc" not in name}
    assert {"rf", "dao", "cruising/min_fde"} <= reproduced
