from pathlib import Path

import pytest

from orchestrator.study.loader import load_study
from orchestrator.tasks.registry import get_adapter
from tests.support import BASE_STUDY

MAIN_SOURCE = '''
"""A task."""
import importlib, json
from toy import Toy
from lib.layers import WIDTH

class Task(Toy):
    def build(self):
        import lazy
        return importlib.import_module(f"nets.{self.name}"), 1 + 2

    def figures(self, output_directory):
        import plots
'''
FILES = {
    "main.py": MAIN_SOURCE,
    "lib/__init__.py": "",
    "lib/layers.py": "from . import base\nWIDTH = 1",
    "lib/base.py": "X = 1",
    "lib/unused.py": "X = 1",
    "nets/deep/big.py": "X = 1",
    "nets/deep/__init__.py": "",
    "lazy.py": "X = 1",
    "plots.py": "X = 1",
    "named.py": "X = 1",
    "unrelated.py": "X = 1",
}


def write_files(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


def compute_fingerprints():
    loaded = load_study(BASE_STUDY | {"task": "main.py:Task", "config": {"net": "named.Net"}})
    return get_adapter(loaded.study.task).inspect_task(loaded).code.compute_fingerprints()


@pytest.mark.parametrize(
    ("name", "source", "is_change"),
    [
        ("main.py", MAIN_SOURCE.replace("1 + 2", "1 + 3"), True),
        ("main.py", MAIN_SOURCE.replace("1 + 2", "(1 +\n 2)  # three").replace("A task.", "Edited."), False),
        ("main.py", MAIN_SOURCE.replace("import plots", "import plots; plots.draw()"), False),
        ("main.py", MAIN_SOURCE.replace("def build(self):", "def build(self):\n        'Builds.'"), False),
        *[(name, "X = 2", True) for name in ("lib/base.py", "lazy.py", "nets/deep/big.py", "named.py")],
        *[(name, "X = 2", False) for name in ("plots.py", "unrelated.py", "lib/unused.py")],
    ],
)
def test_fingerprints_change_only_if_training_code_changes(project, name, source, is_change):
    write_files(FILES)
    before = compute_fingerprints()
    write_files({name: source})
    assert (compute_fingerprints() != before) == is_change


def test_changed_code_is_rejected_with_file_name(project, run_study):
    write_files(FILES)
    project.write_study(task="main:Task", final={"seeds": 1})
    run_study()
    write_files({"lib/base.py": "X = 2"})
    assert "lib/base.py has changed" in run_study(exit_status=2).stderr


HOOKS_SOURCE = """
from toy import Toy
class Task(Toy):
    @staticmethod
    def validate(config):
        if config.get("model", {}).get("width") == 64:
            raise ValueError("width is too large")
    @staticmethod
    def describe_metrics(config):
        return {"ade_20": "best of 20", "loss": "the loss"}
    @staticmethod
    def data_files(config):
        return config.get("files", [])
"""


@pytest.mark.parametrize(
    ("study_source", "message"),
    [
        (
            "task: trajectry",
            "study.yaml:1: task: there is no built-in task 'trajectry'. Did you mean 'trajectory'?",
        ),
        ("task: toi.py:Toy", "Did you mean 'toy.py'?"),
        ("task: toy.py:Toi", "toy.py has no class 'Toi'. Did you mean 'Toy'?"),
        ("task: toy.py", "Name its class too"),
        ("task: toy.py:Path", "Path lacks train_epoch, evaluate"),
        ("task: absent:Toy", "cannot import absent: ModuleNotFoundError"),
        ("task: broken.py:Toy", "broken.py:2: ZeroDivisionError"),
        (
            "task: hooks.py:Task\nspace:\n  model.width: [32, 64]",
            "study.yaml:3: the task's validate() rejected",
        ),
        (
            "task: hooks.py:Task\nreport:\n  metrics: {ade20: min}",
            "study.yaml:3: report.metrics.ade20: the task reports no",
        ),
        (
            "task: hooks.py:Task\nconfig: {files: [missing.csv]}",
            "the task reads missing.csv, which does not exist",
        ),
        ("task: toy.py:Toy\nwatch: [missing]", "study.yaml:2: watch: no such file or directory: missing"),
        (
            "task: trajectory\nconfig: {data.name: charged, model.name: nri}\nspace:\n  model.hiden: [8, 16]",
            "study.yaml:4: model.hiden: unknown key. Did you mean 'hidden'?",
        ),
    ],
)
@pytest.mark.parametrize("command", ["check", "run"])
def test_invalid_task_exits_with_2_before_writing(project, invoke_cli, command, study_source, message):
    write_files(
        {
            "hooks.py": HOOKS_SOURCE,
            "broken.py": "x = 1\nx / 0",
            "study.yaml": f"{study_source}\nobjective: {BASE_STUDY['objective']}",
        }
    )
    assert message in invoke_cli(command, "study.yaml", exit_status=2).stderr
    assert not Path("runs").exists()


def test_task_file_may_have_standard_module_name(project, run_study):
    write_files({"sub/code.py": "from toy import Toy"})
    project.write_study(task="sub/code.py:Toy", final={"seeds": 1})
    run_study()
    assert len(project.read_rows("final")) == 1


def test_new_optional_import_is_rejected_as_change(project, run_study):
    write_files({"main.py": "from toy import Toy\ntry:\n    import overrides\nexcept ImportError:\n    pass"})
    project.write_study(task="main.py:Toy")
    run_study()
    write_files({"overrides.py": "RATE = 9"})
    assert "overrides.py is new" in run_study(exit_status=2).stderr


def test_instance_method_with_hook_name_is_not_called(project, invoke_cli):
    write_files(
        {"main.py": "import toy\nclass Toy(toy.Toy):\n    def validate(self):\n        return self.weight"}
    )
    project.write_study(task="main.py:Toy")
    assert "5 final" in invoke_cli("check", "study.yaml").stdout
