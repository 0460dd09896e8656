"""The hooks that read data before a run, and that draw across arms after it."""

from pathlib import Path

from tests.support import MINIMAL_TASK

HOOKED_TASK = """
from pathlib import Path
from orchestrator import InputError

class Hooked(Plain):
    def __init__(self, config, context):
        super().__init__(config, context)
        assert (context.cache / f"{config['rows']}.ready").exists()

    @staticmethod
    def describe_data(config):
        if config["rows"] < 0:
            raise InputError("table.csv, line 3: not a number.")
        return f"{config['rows']} rows\\nnone dropped"

    @staticmethod
    def prepare(config, cache):
        (cache / f"{config['rows']}.ready").touch()

    @staticmethod
    def overview(arms, output_directory):
        with Path("overviews.log").open("a") as log:
            print({arm: sorted(seeds) for arm, seeds in arms.items()}, file=log)
        (output_directory / "arms.txt").touch()
"""


def write_hooked_study(project):
    Path("hooked.py").write_text(MINIMAL_TASK + HOOKED_TASK)
    project.write_study(
        task="hooked.py:Hooked", config={"rows": 5}, arms={"a": {}, "b": {}}, final={"seeds": 2}
    )


def test_check_prints_data_description_and_invalid_data_aborts_run(project, invoke_cli, run_study):
    write_hooked_study(project)
    assert "Data\n  5 rows\n  none dropped" in invoke_cli("check", "study.yaml").stdout
    assert "Data of b\n  7 rows" in invoke_cli("check", "study.yaml", "--set", "arms.b.config.rows=7").stdout
    assert (
        "error: table.csv, line 3: not a number."
        in run_study("--set", "config.rows=-1", exit_status=2).stderr
    )
    assert not (project.out / "trials").exists()


def test_prepare_runs_before_trials_and_overview_runs_once(project, run_study):
    write_hooked_study(project)
    run_study()
    run_study()
    assert Path("overviews.log").read_text() == "{'a': [1, 2], 'b': [1, 2]}\n"
    assert (project.out / "figures/overview/arms.txt").exists()


FAILING_COMPARE_TASK = """
class FailingCompare(Plain):
    @staticmethod
    def compare(arm, baseline):
        raise ValueError("injected failure")

    @staticmethod
    def overview(arms, output_directory):
        (output_directory / "arms.txt").write_text(" ".join(arms))
"""


def test_overview_is_drawn_if_compare_raises(project, run_study):
    Path("task.py").write_text(MINIMAL_TASK + FAILING_COMPARE_TASK)
    project.write_study(task="task.py:FailingCompare", arms={"a": {}, "b": {}}, report={"baseline": "a"})
    assert "ValueError: injected failure" in run_study("--set", "final.seeds=1").stderr
    assert project.read_output("figures/overview/arms.txt") == "a b"
