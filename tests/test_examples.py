"""Each example, and each starter, trains and writes its results table."""

import platform
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL_OPTIONS = ["--set", "search.trials=3", "--set", "final.seeds=1"]


@pytest.mark.parametrize(
    ("name", "metric", "max_error", "options"),
    [
        # The threshold applies only to the first arm.
        ("digits", "loss", 0.2, ["--set=arms.no batch norm.epochs=1", "--set=arms.1 × 1 kernel.epochs=1"]),
        ("boosting", "rmse", 65, []),  # predicting the mean gives 77
        ("unedited_script", "test_mse", 0.05, []),
    ],
)
def test_example_beats_error_threshold(project, invoke_cli, name, metric, max_error, options):
    study = EXAMPLES / name / "study.yaml"
    assert "ok: " in invoke_cli("check", study, "--smoke").stdout
    invoke_cli("run", study, "--out", project.out, *SMALL_OPTIONS, *options)
    assert float(project.read_rows("results")[0][f"{metric}_mean"]) < max_error


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="dgl 1.1.3 has no build for this platform",
)
def test_dgl_example_trains_in_separate_interpreter(project, invoke_cli):
    study = EXAMPLES / "communities/study.yaml"
    invoke_cli("run", study, "--out", project.out, "--set", "space=null", "--set", "final.seeds=1")
    full, no_edges = (float(row["loss_mean"]) for row in project.read_rows("results"))
    assert full < 0.7 < no_edges


def test_lightning_reports_epochs_and_test_under_hydra(project, invoke_cli):
    options = ["space=null", "vary.model.activation=[ReLU]", "epochs=4", "final.seeds=1"]
    study = EXAMPLES / "lightning_hydra/study.yaml"
    invoke_cli(
        "run",
        study,
        "--out",
        project.out,
        *(argument for option in options for argument in ("--set", option)),
    )
    assert project.read_rows("trials")[0]["epochs"] == "4"
    assert float(project.read_rows("final")[0]["test_loss"]) < 4  # predicting the mean gives 8
    assert "reproduced its best validation score" in project.read_output("results.md")


@pytest.mark.parametrize(("options", "metric"), [([], "loss"), (["--script"], "mse")])
def test_starter_full_arm_beats_ablation(project, invoke_cli, options, metric):
    invoke_cli("new", "demo", *options)
    invoke_cli("run", "demo/study.yaml", "--out", project.out, *SMALL_OPTIONS)
    full, ablated, *_ = (float(row[f"{metric}_mean"]) for row in project.read_rows("results"))
    assert full < 0.7 * ablated
