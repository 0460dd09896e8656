"""The notes under the tables, and the statistics and markers that are withheld."""

import pytest

import orchestrator
from tests.support import BASE_STUDY, MINIMAL_TASK

TASK = """
import random
from toy import Toy

class Task(Toy):
    def __init__(self, config, context):
        super().__init__(config, context)
        if config.get("own_seed"):
            random.seed(42), __import__("numpy").random.seed(42)

    def evaluate(self, split):
        return {"loss": (self.weight - 1) ** 2 + self.config.get("offset", 0) + (split == "test")}

    @staticmethod
    def describe_data(config):
        return "90 rows\\n  Dropped: 3 rows\\nDetails:\\nThree columns"
"""
ARMS = {
    "plain": {},
    "typo": {"config": {"ofset": 0.5}},
    "own seed": {"config": {"own_seed": True, "offset": 1}},
    "worse": {"config": {"offset": 2, "noise": 0.2}},
    "crashes": {"config": {"offset": -1, "fault": "raise", "fault_seed": 3}},
}


@pytest.fixture
def write_study(project):
    (project.path / "task.py").write_text(TASK)
    return lambda **keys: project.write_study(**{"task": "task.py:Task", "epochs": 2} | keys)


@pytest.mark.page
def test_notes_appear_in_every_format_and_withhold_statistics(project, write_study, run_study):
    write_study(arms=ARMS, report={"baseline": "plain"})
    result = run_study(exit_status=1)
    notes = [
        "plain and typo have identical results on every seed, although they differ in ofset.",
        "The task never reads the config key ofset (set in typo).",
        "In own seed, the seed had no effect",
        "Data: 90 rows. Dropped: 3 rows.",
    ]
    for output in (result.stdout, *map(project.read_output, ["results.md", "results.tex", "report.html"])):
        assert all(note in output for note in notes) and "Three columns" not in output
    assert notes[1] in result.stderr and notes[3] in result.stderr
    rows = {row["arm"]: row for row in project.read_rows("results")}
    assert (rows["own seed"]["loss_std"], rows["own seed"]["loss_p"]) == ("0.0", "") and rows["worse"][
        "loss_p"
    ]
    assert float(rows["crashes"]["loss_mean"]) < float(rows["plain"]["loss_mean"])
    assert [line.split("†")[0].strip("| ") for line in result.stdout.splitlines()[:7] if "†" in line] == [
        "plain",
        "typo",
    ]


def test_validation_table_does_not_prefer_surviving_seeds(write_study, run_study):
    write_study(arms={arm: ARMS[arm] for arm in ("plain", "crashes")})
    plain, crashes = run_study("--no-test", exit_status=1).stdout.splitlines()[2:4]
    assert "†" in plain and "**" in plain and "‡" in crashes and "**" not in crashes and "†" not in crashes


def test_baseline_without_seed_effect_gives_no_p_value(project, write_study):
    arms = {arm: ARMS[arm] for arm in ("plain", "own seed")}
    study = BASE_STUDY | {"task": "task.py:Task", "arms": arms, "report": {"baseline": "own seed"}}
    run = orchestrator.run(study, executor="local", quiet=True)
    assert run.results["loss_p"].isna().all() and run.results["loss_delta"].notna().all()
    assert [warning[:37] for warning in run.warnings] == ["In own seed, the seed had no effect: "]


def test_test_scores_that_equal_validation_scores_are_noted(project, run_study):
    source = MINIMAL_TASK.replace('{"loss": 1}', '{"loss": self.context.seed}')
    (project.path / "plain.py").write_text(source)
    project.write_study(task="plain.py:Plain")
    assert "Every test loss equals the validation loss" in run_study().stdout
