"""The local executor: options, hardware detection and GPU placement. A fake nvidia-smi simulates GPUs."""

import os

import pytest

from orchestrator.execution import hardware
from tests.execution.concurrency import count_max_concurrency


@pytest.fixture
def simulate_gpus(tmp_path, monkeypatch):
    def install_nvidia_smi(gpu_count, cpu_count=8):
        rows = "".join(f"{index}, GPU-{index}abc, Model {index}\n" for index in range(gpu_count))
        (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(hardware, "count_cpus", lambda: cpu_count)

    return install_nvidia_smi


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, {"0": "Model 0", "1": "Model 1", "2": "Model 2"}),
        ("2, 0", {"2": "Model 2", "0": "Model 0"}),
        ("GPU-1a", {"GPU-1a": "Model 1"}),
        ("1,7,0", {"1": "Model 1"}),
        ("", {}),
        ("-1", {}),
    ],
)
def test_gpu_detection_applies_cuda_visible_devices(simulate_gpus, monkeypatch, visible, expected):
    simulate_gpus(3)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.detect_gpus() == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("max 100000", 64), ("250000 100000", 2), ("50000 100000", 1), ("9900000 100000", 64)],
)
def test_cpu_count_applies_the_cgroup_quota(tmp_path, monkeypatch, limit, expected):
    (tmp_path / "cpu.max").write_text(f"{limit}\n")
    monkeypatch.setattr(hardware, "CGROUP_CPU_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert hardware.count_cpus() == expected


def test_gpus_are_never_oversubscribed_by_mixed_requests(project, run_study, simulate_gpus):
    simulate_gpus(2)
    amounts = {"half": 0.5, "whole": 1, "both": 2}
    arms = {name: {"resources": {"gpu": amount}} for name, amount in amounts.items()}
    project.write_study(epochs=3, config={"sleep": 0.1}, arms=arms, final={"seeds": 4})
    assert "8 CPUs, 2 GPUs, 4 slots" in run_study().stderr
    calls = project.read_calls("train")
    for call in calls:
        call["amount"] = amounts[call["trial"].split("/")[0]]
        assert len(call["gpus"].split(",")) == max(call["amount"], 1)
    for gpu in "01":
        gpu_calls = [call for call in calls if gpu in call["gpus"]]
        assert count_max_concurrency(gpu_calls, lambda call: min(call["amount"], 1)) == 1
    assert {call["gpus"] for call in calls if call["amount"] == 0.5} == {"0", "1"}


def test_job_that_exceeds_its_gpu_fraction_resumes_on_a_whole_gpu(project, run_study, simulate_gpus):
    simulate_gpus(1)
    (project.path / "large.py").write_text(
        "import json, os, torch\nfrom toy import Toy\n"
        "class Large(Toy):\n"
        "    def train_epoch(self):\n"
        "        [request] = self.context.cache.parent.glob('state/attempts/*/request.json')\n"
        "        if self.epoch == 1 and json.loads(request.read_text())['gpu'] < 1:\n"
        "            raise torch.OutOfMemoryError\n"
        "        assert self.context.gpu_share == 0.25\n"
        "        return super().train_epoch()\n"
    )
    project.write_study(task="large.py:Large", epochs=2)
    assert "ran out of memory on a shared GPU" in run_study("--slots", 1).stderr
    assert len(project.read_calls("train")) == 10
    run_study(
        "--fresh", "--slots", 1, "--set", "resources.gpu=0.25", exit_status=1
    )  # an explicit fraction is kept
    assert all("OutOfMemoryError" in row["error"] for row in project.read_rows("trials"))


def test_fork_server_that_cannot_start_stops_the_run_with_its_output(project, run_study, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "invalid")
    project.write_study(final={"seeds": 1})
    error = run_study(exit_status=1).stderr
    assert "No worker could start" in error and "PYTHONMALLOC: unknown allocator" in error
    assert not list(project.out.glob("records/*/*"))


@pytest.mark.parametrize(
    ("options", "variable", "expected"),
    [
        (["--executor", "locl"], "ray", "--executor: unknown executor 'locl'. Did you mean 'local'?"),
        ([], "dask", "ORCHESTRATOR_EXECUTOR: unknown executor 'dask'. Choose from: ray, local."),
        (["--executor", "LOCAL", "--address", "auto"], "", "cannot be combined with --executor local"),
        (["--address", "no port"], "local", "expected auto or the head node's HOST:PORT"),
    ],
)
def test_invalid_executor_options_exit_2(project, run_study, monkeypatch, options, variable, expected):
    monkeypatch.setenv("ORCHESTRATOR_EXECUTOR", variable)
    project.write_study()
    assert expected in run_study(*options, exit_status=2).stderr
    assert not project.out.exists()
