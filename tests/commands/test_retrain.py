import pytest

import orchestrator

STUDY = {
    "epochs": 2,
    "space": {"x": [0, 1]},
    "arms": {"kept": {}, "fixed": {"config": {"offset": 1}}},
    "final": {"seeds": 2},
}


def test_retrain_after_fix_replaces_only_that_arm(project, run_study, invoke_cli):
    project.write_study(**STUDY)
    run_study("--set", "final.seeds=3")
    old_rows, call_count = project.read_rows("final"), len(project.read_calls())
    old_checkpoint = (project.out / "best/fixed/seed-3.pt").read_bytes()
    toy = project.path / "toy.py"
    toy.write_text(
        toy.read_text().replace('+ self.config.get("offset", 0)', '- self.config.get("offset", 0)')
    )
    assert "--retrain ARM" in run_study(exit_status=2).stderr
    output = run_study("--retrain", "fixed").stdout
    assert "toy.py has changed): training was repeated only for fixed." in output
    assert "2 selections have been tested" in output
    assert {call["trial"].split("/")[0] for call in project.read_calls()[call_count:]} == {"fixed"}

    run_study("--set", "final.seeds=3")  # the third seed was archived too
    rows = project.read_rows("final")
    assert rows[:3] == old_rows[:3]
    assert [float(row["loss"]) + 2 for row in rows[3:]] == pytest.approx(
        [float(row["loss"]) for row in old_rows[3:]]
    )
    archive = project.out / "archive/1"
    assert (archive / "best/fixed/seed-3.pt").read_bytes() == old_checkpoint
    invoke_cli("report", archive, exit_status=1)
    assert (archive / "final.csv").read_text().splitlines()[1:] == [
        ",".join(row.values()) for row in old_rows[3:]
    ]


def test_retrain_accepts_changed_settings_of_that_arm_only(project, run_study):
    project.write_study(**STUDY | {"space": {}})
    run_study()
    run_study("--retrain", "fixed", "--set", "epochs=3", exit_status=2)
    assert not (project.out / "archive").exists()
    run = orchestrator.run("study.yaml", retrain="fixed", set={"arms.fixed.epochs": 3}, quiet=True)
    assert list(run.trials["epochs"]) == [2, 2, 3, 3] and not any("mixed" in note for note in run.warnings)


def test_invalid_retrain_is_rejected(project, run_study):
    project.write_study(**STUDY)
    assert "Did you mean 'fixed'?" in run_study("--retrain", "fixd", exit_status=2).stderr
    assert "cannot be combined" in run_study("--retrain", "fixed", "--fresh", exit_status=2).stderr
