import numpy as np
import pytest

from orchestrator_models.trajectory import TrajectoryTask
from tests.models.support import TINY_GRIN, TINY_SPRINGS, make_task, make_tiny_data_config

CONSTANT_VELOCITY = {"name": "constant_velocity"}
SPRINGS = {**TINY_SPRINGS, "test_scenes": 60}


def evaluate_seeds(directory, model, data=SPRINGS, seeds=(0, 1, 2)):
    """Return the output directory of each seed, and the mean `cmmd`."""
    tasks = {
        seed: make_task(directory / str(seed), {"model": model, "data": data}, seed=seed) for seed in seeds
    }
    scores = [task.evaluate("test").get("cmmd", np.nan) for task in tasks.values()]
    return {seed: task.output_directory for seed, task in tasks.items()}, np.mean(scores)


def test_difference_matches_reported_metric_and_verdict_matches_sign(tmp_path):
    constant_velocity, constant_velocity_score = evaluate_seeds(
        tmp_path / "good", CONSTANT_VELOCITY, seeds=range(5)
    )
    untrained, untrained_score = evaluate_seeds(tmp_path / "untrained", TINY_GRIN, seeds=range(5))
    row, reverse = (
        TrajectoryTask.compare(constant_velocity, untrained),
        TrajectoryTask.compare(untrained, constant_velocity),
    )
    assert row["cmmd difference"] == pytest.approx(constant_velocity_score - untrained_score, rel=1e-9)
    assert (row["verdict"], reverse["verdict"]) == ("closer than the baseline", "farther than the baseline")
    assert row["p"] == reverse["p"] < 0.05


def test_verdict_gives_reason_if_arms_are_not_comparable(ethucy_directory, tmp_path):
    def make_arm(name, data, seed=0):
        return evaluate_seeds(tmp_path / name, CONSTANT_VELOCITY, data, [seed])[0]

    baseline, pedestrians = (
        make_arm("baseline", SPRINGS),
        make_arm("pedestrians", make_tiny_data_config("ethucy", ethucy_directory)),
    )
    small_test_split = make_arm("few", {**SPRINGS, "test_scenes": 3})
    for arm, baseline_arm, reason in [
        (make_arm("shorter", {**SPRINGS, "history": 3}), baseline, "observed frames differ"),
        (make_arm("other seed", SPRINGS, seed=1), baseline, "share no tested seed"),
        ({0: tmp_path}, baseline, "cmmd.npz is missing"),
        (pedestrians, pedestrians, "the same number of agents"),
        (small_test_split, small_test_split, "4 or more scenes"),
        (baseline, baseline, "does not vary"),
    ]:
        row = TrajectoryTask.compare(arm, baseline_arm)
        assert row["p"] is None
        assert reason in row["verdict"]
