"""The processes that a trial starts run the snapshot's code, whatever the start method."""

import multiprocessing

import pytest

from orchestrator.provenance.snapshot_import import default_to_fork
from tests.support import MINIMAL_TASK

HELPER = """
SCALE = 1.0
SETTINGS = {"offset": 0.0}

def get_value(_=None):
    return SCALE + SETTINGS["offset"]
"""
COMMON_SOURCE = """
import multiprocessing, pathlib, subprocess, sys
import helper

MAIN_SCALE = 1.0

def get_value(_):
    return MAIN_SCALE * helper.get_value()

class Rows:
    def __len__(self): return 1
    __getitem__ = staticmethod(get_value)

def run_child(kind):
    helper.SETTINGS["offset"] = 10.0
    for path in map(pathlib.Path, (__file__, helper.__file__)):  # an edit in the middle of the run
        path.write_text(path.read_text().replace("SCALE = 1" + ".0", "SCALE = 5.0"))
    if kind == "failure":
        raise ValueError("later jobs must still import the snapshot")
    if kind == "dataloader":
        from torch.utils.data import DataLoader
        return next(iter(DataLoader(Rows(), num_workers=1, collate_fn=lambda rows: rows[0])))
    if kind == "subprocess":
        source = "import helper; print(helper.get_value())"
        return float(subprocess.check_output([sys.executable, "-c", source]))
    if kind == "joblib":
        import joblib
        return joblib.Parallel(2)([joblib.delayed(helper.get_value)()])[0]
    if kind == "set_start_method":
        multiprocessing.set_start_method("spawn")
    with multiprocessing.get_context(kind if kind in ("spawn", "forkserver") else None).Pool(1) as pool:
        return pool.apply(get_value, [None])
"""
CLASS_TASK = """
multiprocessing.get_start_method()  # caches the default on import, as creating a Lock does

class Task:
    def __init__(self, config, context): self.kind = config["kind"]
    def train_epoch(self): self.value = run_child(self.kind)
    def evaluate(self, split): return {"loss": self.value}
    def state_dict(self): return {"value": self.value}
    def load_state_dict(self, state): self.value = state["value"]
"""
SCRIPT_TASK = """
if __name__ == "__main__":
    import orchestrator
    orchestrator.log(loss=run_child(sys.argv[1]))
"""
# A forked process inherits the offset of 10. A new interpreter has the snapshot's values, never the edited 5.
EXPECTED_LOSSES = {"pool": 11, "spawn": 1, "forkserver": 1, "subprocess": 1, "joblib": 1}


def write_study(project, task, source, kinds):
    (project.path / "helper.py").write_text(HELPER)
    (project.path / "main.py").write_text(COMMON_SOURCE + source)
    project.write_study(
        task=task, arms={kind: {"config": {"kind": kind}} for kind in kinds}, final={"seeds": 1}
    )


def read_losses(project):
    return {row["arm"]: float(row["objective"]) for row in project.read_rows("trials") if row["objective"]}


def test_class_task_children_use_snapshot(project, run_study):
    expected = EXPECTED_LOSSES | {"dataloader": 11}
    write_study(project, "main.py:Task", CLASS_TASK, ["failure", *expected])
    run_study("--slots", 1, exit_status=1)
    assert read_losses(project) == expected


def test_script_children_use_snapshot(project, run_study):
    expected = EXPECTED_LOSSES | {"set_start_method": 1}
    write_study(project, {"command": "env PYTHONPATH=. python main.py {kind}"}, SCRIPT_TASK, expected)
    run_study()
    assert read_losses(project) == expected


def test_script_defaults_to_fork_if_started_by_shell(project, run_study):
    (project.path / "train.sh").write_text("python main.py pool")
    write_study(project, {"command": "sh train.sh {kind}"}, SCRIPT_TASK, ["pool"])
    project.path.joinpath("main.py").write_text(COMMON_SOURCE.replace("path.write_text", "str") + SCRIPT_TASK)
    run_study()
    assert read_losses(project) == {"pool": 11}


def test_module_imported_only_by_child_is_fingerprinted(project, run_study):
    (project.path / "main.py").write_text("import os\nos.system('python child.py')")
    (project.path / "child.py").write_text("import helper, orchestrator\norchestrator.log(loss=helper.SCALE)")
    (project.path / "helper.py").write_text(HELPER)
    project.write_study(task={"command": "python main.py"}, final={"seeds": 1})
    run_study()
    (project.path / "helper.py").write_text("SCALE = 5")
    assert "helper.py has changed" in run_study(exit_status=2).stderr


def test_environment_sitecustomize_still_runs(project, run_study, monkeypatch):
    (directory := project.path / "site-packages").mkdir()
    (directory / "sitecustomize.py").write_text("LOSS = 3")
    monkeypatch.setenv("PYTHONPATH", str(directory))
    (project.path / "main.py").write_text(
        "import orchestrator, sitecustomize\norchestrator.log(loss=sitecustomize.LOSS)"
    )
    project.write_study(task={"command": "python main.py"}, final={"seeds": 1})
    run_study()
    assert list(read_losses(project).values()) == [3]


@pytest.mark.parametrize(
    ("selected", "expected_inside", "expected_after"),
    [(None, "fork", "forkserver"), *[(name,) * 3 for name in ("fork", "forkserver")]],
)
def test_default_to_fork_preserves_explicit_start_method(
    monkeypatch, selected, expected_inside, expected_after
):
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", None)
    multiprocessing.set_start_method(selected, force=True)
    restore_default = default_to_fork()
    actual = multiprocessing.get_start_method()
    restore_default()
    assert (actual, multiprocessing.get_start_method()) == (expected_inside, expected_after)


def test_wandb_variables_name_training_run_unless_set(project, run_study, monkeypatch):
    for name in ("WANDB_NAME", "WANDB_RUN_GROUP"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_JOB_TYPE", "custom")
    (project.path / "main.py").write_text(
        "import os\nprint(*(os.getenv(f'WANDB_{key}') for key in ('NAME', 'RUN_GROUP', 'JOB_TYPE')), sep='|')"
        + MINIMAL_TASK
    )
    project.write_study(task="main.py:Plain", arms={"base": {}}, final={"seeds": 1})
    run_study()
    (log_file,) = project.out.glob("trials/base/*/output.log")
    assert "study: base, final seed 1|study: base|custom" in log_file.read_text()
