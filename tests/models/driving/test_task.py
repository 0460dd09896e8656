import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from orchestrator import ConfigError
from orchestrator_models.driving import DrivingTask
from orchestrator_models.driving.cache.preprocessed_split import PreprocessedSplit
from tests.models.driving.support import make_task, make_tiny_config
from tests.models.support import REAL_DATA

STUDIES = Path(__file__).parents[3] / "studies"
REAL_DRIVING = REAL_DATA / "driving"
needs_real_scenes = pytest.mark.skipif(not REAL_DRIVING.is_dir(), reason="the driving files are missing")


@pytest.mark.parametrize("weighting", ["none", "mentor"])
def test_resumed_training_equals_uninterrupted_training(tiny_task, weighting):
    config = {"weighting.name": weighting, "optimizer.schedule": "cosine"}
    task, restored = tiny_task(config), tiny_task(config)
    task.train_epoch()
    state = copy.deepcopy(task.state_dict())
    restored.load_state_dict(state)
    np.testing.assert_equal(restored.train_epoch(), task.train_epoch())
    np.testing.assert_equal(restored.trainer.history, task.trainer.history)
    assert restored.evaluate("val") == task.evaluate("val")
    assert state["optimizer"]["state"][0]["step"] == 2


def test_arms_share_initial_weights_and_batches_and_use_only_training_split(tiny_task, monkeypatch):
    scene_orders, initial_states, make_batch = {}, [], PreprocessedSplit.make_batch

    def record_batch(split, scenes, *arguments):
        assert len(split) == 12
        scene_orders.setdefault(name, []).extend(scenes)
        return make_batch(split, scenes, *arguments)

    monkeypatch.setattr(PreprocessedSplit, "make_batch", record_batch)
    for name in ("none", "equal", "mentor"):
        task = tiny_task({"weighting.name": name})
        initial_states.append(copy.deepcopy(task.model.state_dict()))
        task.train_epoch()
    assert (
        scene_orders["none"]
        == scene_orders["equal"]
        == scene_orders["mentor"]
        != sorted(scene_orders["none"])
        == list(range(12))
    )
    torch.testing.assert_close(initial_states[1:], initial_states[:2])


def test_test_split_is_not_preprocessed_before_test_evaluation(tmp_path):
    task = make_task(tmp_path, tmp_path, {"weighting.name": "equal"}, objective="auc_SSSS")
    task.train_epoch()
    assert task.evaluate("val").keys() == {"auc_SSSS", "min_ade", "min_fde", "miss_rate"}
    assert {directory.name for directory in tmp_path.glob("driving/*/*")} == {"train", "val"}


def test_forecaster_and_heads_improve_with_training(tiny_task):
    task = tiny_task({"weighting.name": "equal", "model.hidden": 16, "optimizer.lr": 8e-3}, epochs=30)
    before = task.evaluator.evaluate("train", {"min_fde"})
    for _ in range(30):
        task.train_epoch()
    after = task.evaluator.evaluate("train", {"min_fde", "auc_SSSS"})
    assert after["min_fde"] < before["min_fde"] / 3 and after["auc_SSSS"] > 0.7


def test_predict_matches_evaluator_score(tiny_task):
    task = tiny_task()
    data = task.config.data
    errors = [
        np.linalg.norm(task.predict(scene)[0][:, -1] - scene.tracks[0, -1], axis=1).min()
        for scene in data.read(data.scene_names("val"))
    ]
    assert np.mean(errors) == pytest.approx(task.evaluate("val")["min_fde"], rel=1e-4)


def test_score_is_nan_if_model_diverged(tiny_task):
    task = tiny_task()
    task.model.layers[-1].out[0].bias.detach().fill_(math.nan)  # does not affect the forecast
    assert math.isnan(task.evaluate("val")["min_fde"])


def test_constant_velocity_score_matches_map_frame_computation(tiny_task):
    task = tiny_task({"model.name": "constant_velocity"})
    data = task.config.data
    tracks = np.stack([scene.tracks[0] for scene in data.read(data.scene_names("test"))])
    final_positions = tracks[:, 19] + 30 * (tracks[:, 19] - tracks[:, 14]) / 5
    expected = np.linalg.norm(final_positions - tracks[:, -1], axis=1).mean()
    assert task.train_epoch() == {} and task.evaluate("test")["min_fde"] == pytest.approx(expected, rel=1e-5)


@needs_real_scenes
def test_constant_velocity_matches_known_argoverse_scores(tmp_path):
    data = {"name": "argoverse_parquet", "path": str(REAL_DRIVING / "av1_scenes")}
    config = {"data": data, "model.name": "constant_velocity", "graph.shortcuts": [], "tarot.paths": []}
    scores = make_task(tmp_path, tmp_path, config).evaluate("test")
    actual = [scores[name] for name in ("count", "min_ade", "min_fde", "miss_rate")]
    assert actual == pytest.approx([1232, 2.4480, 5.5249, 0.7281], abs=1e-4) and "dao" not in scores


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model.hiden": 8}, "model.hiden: unknown key"),
        ({"model.heads": 3}, "model.heads: must divide hidden"),
        ({"graph.ahead": 22.0}, "graph.ahead: should be less than the radius"),
        ({"tarot.paths": ["SXS"]}, "tarot.paths: each path must be 1 to 32 of the letters"),
        ({"tarot.paths": ["SS", "SS"]}, "tarot.paths: duplicate path 'SS'"),
        ({"tarot.without": "SLS"}, "tarot.without: 'SLS' is not in tarot.paths"),
        ({"weighting.name": "mentr"}, "weighting.name: unknown name"),
        ({"weighting": {"name": "fixed", "weights": {"SL": 1}}}, "weighting.weights.SL: is not in"),
        ({"weighting": {"name": "mentor", "folds": 7}}, "batch_size: must be at least weighting.folds"),
    ],
)
def test_invalid_config_error_names_key(config, message):
    with pytest.raises(ConfigError, match=message):
        DrivingTask.validate(make_tiny_config(config))


def test_study_writes_tables_and_figures(project, invoke_cli):
    overrides = ["epochs=1", "search.trials=1", "final.seeds=2", "arms.base=null", "arms.equal weights=null"]
    overrides += [
        "arms.tuned weights=null",
        *(f"config.data.{split}_scenes=6" for split in ("train", "val", "test")),
    ]
    invoke_cli(
        "run",
        STUDIES / "mentor.yaml",
        "--out",
        project.out,
        *(argument for override in overrides for argument in ("--set", override)),
    )
    rows = {row["arm"]: row for row in project.read_rows("results")}
    assert rows["constant velocity"]["min_fde_p"] and float(rows["MENTOR"]["dao_mean"]) > 0
    assert not any("param" in column or "millisec" in column for column in rows["MENTOR"])
    assert "cruising" in project.read_output("results.md")
    figure_files = {file.name for file in project.out.rglob("*.p[nd][gf]")}
    stems = ("forecasts", "task_weights", "accuracy_and_cost")
    assert figure_files >= {f"{stem}.{extension}" for stem in stems for extension in ("png", "pdf")}
    costs = [json.loads(file.read_text()) for file in project.out.rglob("costs.json")]
    assert {run["parameters"] for run in costs} == {0, 63_506}


@pytest.mark.parametrize("study", ["mentor", "mentor_tasks"])
def test_study_is_valid_with_paper_profile(invoke_cli, study):
    assert "towns: " in invoke_cli("check", STUDIES / f"{study}.yaml", "--profile", "paper").stdout
