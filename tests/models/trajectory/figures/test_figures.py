import csv

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from orchestrator_models.trajectory.figures.disentanglement import compute_spread
from tests.models.support import (
    ALL_MODEL_SETTINGS,
    TINY_GRIN,
    TINY_NRI,
    TINY_SPRINGS,
    format_test_id,
    make_task,
    make_tiny_data_config,
)

GRIN_FIGURE_FILES = {"futures.png", "disentanglement.png", "disentanglement.csv", "attention.png"}


def draw_and_list_files(tmp_path, model, data):
    output_directory = tmp_path / "figures"
    output_directory.mkdir()
    make_task(tmp_path, {"model": model, "data": data}).figures(output_directory)
    assert all(imread(image_file).std() > 0.02 for image_file in output_directory.glob("*.png"))
    assert all(image_file.with_suffix(".pdf").exists() for image_file in output_directory.glob("*.png"))
    return {file.name for file in output_directory.iterdir() if file.suffix != ".pdf"}


@pytest.mark.parametrize(
    "model", {model["name"]: model for model in ALL_MODEL_SETTINGS}.values(), ids=format_test_id
)
def test_every_model_builds_its_figures(model, tmp_path, monkeypatch):
    saved_names = set()  # rendering takes most of the time, and the tests below cover it for each figure
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: saved_names.add(path.name))
    task = make_task(tmp_path, {"model": model, "data": TINY_SPRINGS | {"name": "charged"}})
    task.figures(tmp_path)
    assert {"futures.png", "futures.pdf"} <= saved_names


def test_draws_only_futures_if_model_has_no_latents(ethucy_directory, tmp_path):
    assert draw_and_list_files(tmp_path, TINY_NRI, make_tiny_data_config("ethucy", ethucy_directory)) == {
        "futures.png"
    }


def test_disentanglement_csv_has_spread_per_agent_and_latent(ethucy_directory, tmp_path):
    assert (
        draw_and_list_files(tmp_path, TINY_GRIN, make_tiny_data_config("nba", ethucy_directory))
        == GRIN_FIGURE_FILES
    )
    with (tmp_path / "figures" / "disentanglement.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["scenes"] == "1"]
    assert [row["latent"] for row in rows] == ["z_A"] * 11 + ["z_G"] * 11
    assert [row["agent"] for row in rows[:11] if float(row["first_step_spread"]) > 1e-4] == ["H1"]


def test_draws_all_figures_with_one_latent_and_one_agent(ethucy_directory, tmp_path):
    np.savetxt(ethucy_directory / "raw" / "biwi_eth.txt", [(frame, 1, frame / 4, 0) for frame in range(20)])
    data = {"name": "ethucy", "path": str(ethucy_directory), "split": "eth", "min_agents": 1}
    assert (
        draw_and_list_files(tmp_path, {**TINY_GRIN, "latents": "z_A", "heads": 1}, data) == GRIN_FIGURE_FILES
    )


def test_spread_is_rms_distance_from_mean():
    futures = np.zeros((1, 2, 3, 2))
    futures[0, 1, -1] = (6, 8)
    assert compute_spread(futures) == pytest.approx(np.array([[0, 5]]))
