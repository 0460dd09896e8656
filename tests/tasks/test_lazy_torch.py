"""torch is imported only by tasks that use it. The code under test runs in fresh interpreters."""

import json
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest
import torch

from orchestrator.study.schema import Command
from orchestrator.tasks import devices
from orchestrator.tasks.class_task.serialization import serialize_state
from orchestrator.tasks.registry import get_adapter
from tests.support import MINIMAL_TASK

LATE_IMPORT_TASK = """
class Task:
    def __init__(self, config, context): self.total, self.epoch = 0.0, 0
    def train_epoch(self):
        self.epoch += 1
        if self.epoch >= FIRST_TORCH_EPOCH:
            import torch
            self.total += torch.rand(()).item()
    def evaluate(self, split):
        if self.epoch < FIRST_TORCH_EVALUATION:
            return {"loss": self.total}
        import torch
        return {"loss": self.total, "sample": torch.rand(()).item()}
    def state_dict(self): return dict(vars(self))
    def load_state_dict(self, state): vars(self).update(state)
"""


class FakeCudaDriver:
    """A driver with one device."""

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, count_reference):
        count_reference._obj.value = 1
        return 0


def run_python(source):
    result = subprocess.run([sys.executable, "-c", dedent(source)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.page
@pytest.mark.parametrize("task", ["class", "script"])
def test_no_process_imports_torch_if_task_does_not(project, monkeypatch, task):
    marker, stub_directory = project.path / "imported", project.path / "site-packages"
    stub_directory.mkdir()
    (stub_directory / "torch.py").write_text(f"open({str(marker)!r}, 'w').close()\nraise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(stub_directory))
    (project.path / "plain.py").write_text(MINIMAL_TASK)
    (project.path / "train.py").write_text("import orchestrator\norchestrator.log(loss=1)")
    script = {"command": "python train.py {seed}", "test": "python train.py"}
    project.write_study(task="plain.py:Plain" if task == "class" else script, epochs=2, final={"seeds": 1})

    assert project.complete_run().returncode == 0
    for arguments in (["check", "study.yaml", "--smoke"], ["evaluate", project.out]):
        subprocess.run([sys.executable, "-m", "orchestrator", *arguments], check=True)

    assert project.read_rows("results")[0]["loss_mean"] == "1.0"
    assert not marker.exists()


@pytest.mark.parametrize(("train_epoch", "evaluation_epoch"), [(2, 3), (3, 2)])
def test_late_import_is_seeded_and_configured_like_early_import(train_epoch, evaluation_epoch):
    task = LATE_IMPORT_TASK.replace("FIRST_TORCH_EPOCH", str(train_epoch))
    task = task.replace("FIRST_TORCH_EVALUATION", str(evaluation_epoch))
    driver = """
        import json, pathlib, random, sys
        from orchestrator import Context
        from orchestrator.store.checkpoint import Checkpoint
        from orchestrator.tasks.class_task.torch_settings import isolate_settings
        from orchestrator.tasks.class_task.trainable import ClassTrainable

        checkpoint, runs = Checkpoint(""), []
        for mode in ("late import", "early import", "resumed"):
            with isolate_settings(3):
                trainable = ClassTrainable(Task, {}, Context(7, "cpu", 3, 3, "loss", None, None))
                trainable.build_task()
                if mode == "resumed":
                    trainable.restore_state(checkpoint)
                else:
                    trainable.train_epoch()
                if mode == "late import":
                    trainable.capture_state(checkpoint, as_best=False)
                    assert "torch" not in sys.modules
                scores = [trainable.train_epoch().validation for _ in range(2)]
                torch = sys.modules["torch"]
                settings = [torch.get_num_threads(), str(torch.get_default_dtype())]
                runs.append([scores, random.random(), *settings])
                torch.set_default_dtype(torch.float64)
        print(json.dumps(runs))
    """
    late, early, resumed = run_python(task + dedent(driver))
    generator = torch.Generator().manual_seed(7)
    expected_total = sum(torch.rand((), generator=generator).item() for _ in range(train_epoch, 4))
    assert late == early == resumed
    assert late[0][-1]["loss"] == expected_total
    assert late[2:] == [3, "torch.float32"]


def test_state_files_are_interchangeable_with_torch(tmp_path):
    (tmp_path / "plain.pt").write_bytes(serialize_state({"array": np.arange(3)}))
    (tmp_path / "tensor.pt").write_bytes(serialize_state({"tensor": torch.arange(3)}))
    actual = run_python(f"""
        import json, pathlib, sys
        from orchestrator.tasks.class_task.serialization import deserialize_state, serialize_state

        directory = pathlib.Path({str(tmp_path)!r})
        (directory / "written.pt").write_bytes(serialize_state({{"epoch": 2, "weights": [0.5]}}))
        array = deserialize_state((directory / "plain.pt").read_bytes())["array"]
        has_torch = "torch" in sys.modules
        tensor = deserialize_state((directory / "tensor.pt").read_bytes())["tensor"]
        print(json.dumps([array.tolist(), has_torch, tensor.tolist()]))
    """)
    assert actual == [[0, 1, 2], False, [0, 1, 2]]
    assert torch.load(tmp_path / "written.pt") == {"epoch": 2, "weights": [0.5]}


@pytest.mark.parametrize(
    "visible_devices", ["", pytest.param("0", marks=pytest.mark.gpu)], ids=["hidden", "visible"]
)
def test_device_is_detected_without_torch(monkeypatch, visible_devices):
    expected = "cuda" if torch.cuda.is_available() and visible_devices else "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    actual = run_python("""
        import json, sys
        from orchestrator.tasks.devices import detect_torch_device
        print(json.dumps([detect_torch_device(), "torch" in sys.modules]))
    """)
    assert actual == [expected, False]


@pytest.mark.parametrize(
    ("task", "torch_version", "expected"),
    [
        ("task.py:Task", "2.16.0", "cuda"),
        ("task.py:Task", "2.16.0+cpu", "cpu"),
        (Command(command="python train.py"), "2.16.0+cpu", "cpu"),
        (Command(command=".venv/bin/python train.py"), "2.16.0+cpu", "cuda"),
    ],
)
def test_cpu_only_torch_applies_only_to_tasks_in_this_environment(monkeypatch, task, torch_version, expected):
    monkeypatch.setattr(devices, "get_imported_torch", lambda: None)
    monkeypatch.setattr(devices, "_load_cuda_driver", FakeCudaDriver)
    monkeypatch.setattr(devices.metadata, "version", lambda name: torch_version)
    assert get_adapter(task).detect_device() == expected
