import shutil
from pathlib import Path

import pytest

import orchestrator
from tests.provenance.support import install_library, read_scores, write_files, write_task
from tests.support import SEARCH_STUDY

ARMS = {"first": {}, "second": {"config": {"noise": 0.3}}}
STUDY = SEARCH_STUDY | {"arms": ARMS, "select": {"top": 2, "seeds": 1}}
REUSE = ("--cache-from", "runs/source")


def list_trained_arms(project, start_index):
    return {call["trial"].split("/")[0] for call in project.read_calls()[start_index:]}


def test_second_study_trains_only_its_new_arm(project, run_study, run_uninterrupted):
    project.write_study(**STUDY | {"arms": {"renamed": {}}})
    run_study("--out", "runs/source")
    call_count = len(project.read_calls())
    project.write_study(**STUDY)
    result = run_study(*REUSE)
    assert list_trained_arms(project, call_count) == {"second"}
    assert "13 training runs came from the run source." in result.stdout
    assert project.read_tables() == run_uninterrupted(STUDY).read_tables()
    assert "pruned" in {row["status"] for row in project.read_rows("trials") if row["arm"] == "first"}
    shutil.rmtree("runs/source")
    assert orchestrator.load(project.out, "first", seed=2).epoch > 0
    assert "nothing left to train" in run_study().stderr


@pytest.mark.parametrize(
    "override", ["config.x=1", "epochs=3", "seed=1", "patience=1", "resources.cpu=2", "objective.mode=max"]
)
def test_other_settings_are_trained_again(project, run_study, override):
    project.write_study(epochs=2, final={"seeds": 1})
    run_study("--out", "runs/source")
    assert "Reused 0 training runs." in run_study(*REUSE, "--set", override).stderr


@pytest.mark.parametrize("change", ["code", "late module", "data", "watched data", "library"])
def test_nothing_is_reused_after_a_change(project, run_study, monkeypatch, change):
    install_library(directory := project.path / "site-packages", "1.0")
    monkeypatch.setenv("PYTHONPATH", str(directory))
    write_files({"value.txt": "1", "watched.txt": "1", "plugins/late.py": "X = 1", "helper.py": "X = 1"})
    body = (
        'sys.path.append("plugins"); import scale, late, helper\nloss = scale.FACTOR * late.X * helper.X'
        ' * int(open("value.txt").read()) * int(subprocess.check_output(["cat", "watched.txt"]))'
    )
    write_task(project, "script", body, watch="watched.txt")
    run_study("--out", "runs/source")
    write_task(project, "script", body)
    assert "Reused 1 training run." in run_study(*REUSE, "--out", "runs/copy").stderr
    name = {"code": "helper.py", "late module": "plugins/late.py", "data": "value.txt"}.get(
        change, "watched.txt"
    )
    if change == "library":
        install_library(directory, "2.0")
    else:
        write_files({name: Path(name).read_text().replace("1", "2")})
    messages = run_study(*REUSE).stderr
    assert "Nothing is reused" in messages and ("scale-tools" if change == "library" else name) in messages
    assert read_scores(project) == [2]
    # The copy has trained nothing, but it depends on the same inputs.
    run_study("--out", "runs/copy", exit_status=2 * (change != "watched data"))


def test_results_from_before_an_accepted_change_are_not_reused(project, run_study):
    write_files({"value.txt": "1"})
    write_task(project, "class", 'loss = open("value.txt").read()')
    run_study("--out", "runs/source")
    write_files({"value.txt": "2"})
    run_study("--out", "runs/source", "--accept-change", "fix", "--set", "final.seeds=2")
    messages = run_study(*REUSE, "--set", "final.seeds=2").stderr
    assert "before its last accepted change" in messages and "Reused 1 training run." in messages
    assert read_scores(project) == [2, 2]


def test_script_that_receives_the_arm_s_name_is_matched_by_it(project, run_study):
    write_files({"train.py": "import sys, orchestrator\norchestrator.log(loss=len(sys.argv[1]))"})
    study = {"task": {"command": "python train.py {arm} {seed}"}, "final": {"seeds": 1}}
    project.write_study(**study, arms={"a": {}})
    run_study("--out", "runs/source")
    project.write_study(**study, arms={"abc": {}})
    run_study(*REUSE)
    assert [float(row["loss"]) for row in project.read_rows("validation")] == [3]


def test_test_scores_stay_hidden_and_tested_selections_are_disclosed(project, run_study):
    project.write_study(epochs=2, final={"seeds": 1})
    run_study("--out", "runs/source", "--set", "config.x=1")
    run_study("--out", "runs/source", "--retrain", "default")
    run_study(*REUSE, "--no-test")
    assert all('"test":null' in path.read_text() for path in project.out.glob("records/*/*"))
    call_count = len(project.read_calls())
    run = orchestrator.run("study.yaml", cache_from="runs/source", quiet=True)
    assert run.complete and len(project.read_calls()) == call_count
    assert "where 2 selections had been tested" in project.read_output("results.md")


@pytest.mark.parametrize(
    ("path", "message"), [("missing", "not a run directory"), ("runs/study", "own directory")]
)
def test_invalid_source_is_rejected(project, run_study, path, message):
    project.write_study()
    assert message in run_study("--cache-from", path, exit_status=2).stderr
    assert not project.out.exists()
