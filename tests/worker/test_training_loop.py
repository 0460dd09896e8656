import errno
import math
from textwrap import indent

import pytest
import torch

from orchestrator.store import checkpoint
from orchestrator.store.checkpoint import CheckpointThrottle
from tests.interruption import enable_interruption

ONE_SEED = {"final": {"seeds": 1}}
INTERRUPTIBLE_TASK = """
import os, random, signal, sys, time
import numpy as np
from toy import Toy

class Interruptible(Toy):
    def train_epoch(self):
        if os.environ.get("INTERRUPT_AT") == f"{self.context.seed}:{self.epoch + 1}":
            os.kill(int(os.environ["INTERRUPT_PID"]), signal.SIGINT)
            time.sleep(600)
        return super().train_epoch()
"""


def write_task(project, body="pass", header=""):
    source = f"{INTERRUPTIBLE_TASK}\n{header}\nclass Task(Interruptible):\n{indent(body, '    ')}"
    (project.path / "task.py").write_text(source)
    return "task.py:Task"


@pytest.mark.parametrize(
    ("mode", "cases"),
    [
        (
            "min",
            [
                ({"config": {"curve": [3, 1, 2, 1]}}, 4, 2),
                ({"config": {"curve": [3, math.nan, -math.inf, 2]}}, 4, 4),
                ({"config": {"curve": [1, 2, 1, 0]}, "patience": 2}, 3, 1),
            ],
        ),
        ("max", [({"config": {"curve": [3, 1, 2, 1]}}, 4, 1)]),
    ],
    ids=["min", "max"],
)
def test_best_finite_epoch_is_scored_and_tested(project, run_study, mode, cases):
    arms = {f"arm{index}": arm for index, (arm, _, _) in enumerate(cases)}
    project.write_study(epochs=4, objective={"metric": "loss", "mode": mode}, arms=arms, **ONE_SEED)
    run_study()
    rows = zip(project.read_rows("trials"), project.read_rows("final"), cases, strict=True)
    for trial, final, (_, epoch_count, best_epoch) in rows:
        assert int(trial["epochs"]) == epoch_count
        assert int(trial["best_epoch"]) == float(final["epoch"]) == best_epoch
        assert float(final["loss"]) == float(trial["objective"]) + 1


def test_failure_is_recorded_with_its_message(project, run_study):
    errors_by_expression = {
        "{'loss': float('nan')}": "diverged: validation loss was never finite",
        "{'los': 1}": "did not report the objective 'loss'. Did you mean 'los'?",
        "{'loss': np.ones(2)}": "ndarray of shape (2,) as 'loss'",
        "1.0": "must return a mapping",
        "sys.exit(3)": "SystemExit: 3",
    }
    task = write_task(project, "def evaluate(self, split): return eval(self.config['expression'])")
    arms = {
        f"arm{index}": {"config": {"expression": expression}}
        for index, expression in enumerate(errors_by_expression)
    }
    project.write_study(task=task, arms=arms, **ONE_SEED)
    result = run_study(exit_status=1)
    for row, error in zip(project.read_rows("trials"), errors_by_expression.values(), strict=True):
        assert error in row["error"] and error in result.stderr
    assert {row["seeds"] for row in project.read_rows("results")} == {"0"} and not project.read_rows("final")


def test_interrupted_trial_resumes_exactly(project, run_study, run_uninterrupted):
    study = {"epochs": 6, "config": {"x": 0.5, "noise": 1.0}, "final": {"seeds": 2}}
    expected = run_uninterrupted(study)
    project.write_study(**study, task=write_task(project))
    for seed, epoch in [(1, 2), (1, 5), (2, 3)]:
        with enable_interruption(seed, epoch):
            run_study("--slots", 1, exit_status=130)
        assert len(project.read_calls("train")) == 6 * (seed - 1) + epoch - 1
    run_study()
    assert project.read_tables() == expected.read_tables() and len(project.read_calls("train")) == 12
    assert not list(project.out.glob("state/resume/*/*"))


TORCH_BODY = """
total = torch.zeros(3)

def train_epoch(self):
    super().train_epoch()
    self.total += torch.rand(3)  # in place, so that a captured state must be a copy

def evaluate(self, split):
    torch.rand(99)
    penalty = 100 * (self.epoch == 5)
    return {"loss": penalty - self.total.sum(), "threads": torch.get_num_threads()}

def state_dict(self): return {"total": self.total, "epoch": self.epoch}
def load_state_dict(self, state): self.total, self.epoch = state["total"], state["epoch"]
"""


def test_interrupted_torch_trial_resumes_with_its_tensors_and_rng(project, run_study):
    project.write_study(task=write_task(project, TORCH_BODY, "import torch"), epochs=5, **ONE_SEED)
    with enable_interruption(seed=1, epoch=3):
        run_study(exit_status=130)
    run_study()

    generator = torch.Generator().manual_seed(1)
    expected = sum(torch.rand(3, generator=generator) for _ in range(4))
    state = torch.load(project.out / "best/default/seed-1.pt")
    assert state["epoch"] == 4 and torch.equal(state["total"], expected)
    [row] = project.read_rows("final")
    assert (float(row["loss"]), row["threads"]) == (-expected.sum().item(), "1.0")
    assert [call["epoch"] for call in project.read_calls("train")].count(1) == 1


GLOBAL_MODEL_BODY = """
def train_epoch(self):
    super().train_epoch()
    BODY[:] += 1
    HEAD[:] += 10

def evaluate(self, split): return {"loss": BODY[0] + HEAD[0] if split == "test" else abs(HEAD[0] - 30)}
def state_dict(self): return {"epoch": self.epoch, "body": BODY}
def load_state_dict(self, state): self.epoch, BODY[:] = state["epoch"], state["body"]
"""


def test_omitted_global_weights_are_trained_again_in_new_process(project, run_study):
    task = write_task(project, GLOBAL_MODEL_BODY, "BODY, HEAD = np.zeros(9), np.zeros(9_000_000)")
    project.write_study(task=task, epochs=4, **ONE_SEED)
    with enable_interruption(seed=1, epoch=3):
        run_study(exit_status=130)
    assert "In default, state_dict omits HEAD, so the saved models are incomplete" in run_study().stdout
    assert [call["epoch"] for call in project.read_calls("train")] == [1, 2, 1, 2, 3, 4, 1, 2, 3]
    assert project.read_rows("final")[0]["loss"] == "33.0"


def test_resumed_trial_has_same_result_if_state_omits_weight(project, run_study):
    task = write_task(project, "def load_state_dict(self, state): self.epoch = state['epoch']")
    project.write_study(task=task, epochs=4, **ONE_SEED)
    run_study("--out", "uninterrupted")
    with enable_interruption(seed=1, epoch=3):
        run_study(exit_status=130)
    run_study()
    assert project.read_output("final.csv") == (project.path / "uninterrupted/final.csv").read_text()


def test_evaluation_does_not_advance_training_rngs(project, run_study):
    body = """
def evaluate(self, split):
    metrics = super().evaluate(split)
    for _ in range(self.config["draws"]):
        random.random(), np.random.rand()
    return metrics
"""
    arms = {"none": {"config": {"draws": 0}}, "many": {"config": {"draws": 99}}}
    project.write_study(task=write_task(project, body), epochs=3, arms=arms, **ONE_SEED)
    run_study()
    without_draws, with_draws = project.read_rows("final")
    assert with_draws == without_draws | {"arm": "many"}


def test_torch_settings_and_globals_do_not_leak_between_jobs(project, run_study):
    body = """
def train_epoch(self):
    assert not STATE and torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()
    assert torch.backends.cudnn.allow_tf32 and torch.tensor(1e-40) * 1 > 0
    assert torch.get_float32_matmul_precision() == "highest"
    assert torch.get_num_threads() == self.context.threads == self.config["threads"]
    torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False), torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.fp32_precision = False, "tf32"
    torch.set_num_threads(3)
    STATE.append("modified")
    return {"loss": torch.ones(2 if self.context.seed == 2 else 1)}
"""
    task = write_task(project, body, "import torch\nSTATE = []")
    project.write_study(task=task, config={"threads": 2}, resources={"cpu": 2}, final={"seeds": 3})
    run_study("--slots", 1, exit_status=1)
    trials = project.read_rows("trials")
    assert [row["status"] for row in trials] == ["complete", "failed", "complete"]
    assert "a Tensor of shape (2,) as 'loss'" in trials[1]["error"]


def test_decision_is_made_once_per_run_or_per_config(project, run_study):
    body = """
def evaluate(self, split):
    once = self.context.decide("kind", lambda: self.config["x"])
    each = self.context.decide("batch", lambda: self.config["x"] * 100 + self.context.seed, per_config=True)
    return {"loss": -self.config["x"], "once": once, "each": each}
"""
    project.write_study(task=write_task(project, body), space={"x": [1, 2]}, final={"seeds": 2})
    run_study("--slots", 1)
    assert [(row["once"], row["each"]) for row in project.read_rows("final")] == [("1.0", "200.0")] * 2
    assert "batch: 200" in project.read_output("best/default/decisions.yaml")


def test_figures_are_drawn_once_per_arm_and_cannot_fail_run(project, run_study):
    body = """
def figures(self, output_directory):
    (output_directory / f"{self.context.seed}.txt").touch()
    raise ValueError("injected failure")
"""
    project.write_study(task=write_task(project, body))
    assert "figures() raised ValueError: injected failure" in run_study().stderr
    assert [path.name for path in project.out.glob("best/default/figures/*")] == ["1.txt"]


def test_full_disk_aborts_run_without_recording_failure(project, run_study):
    task = write_task(project, f"def train_epoch(self): raise OSError({errno.ENOSPC}, 'No space')")
    project.write_study(task=task)
    assert "is full" in run_study(exit_status=1).stderr
    assert not list(project.out.glob("records/*/*"))


@pytest.mark.parametrize(
    ("write_seconds", "expected_counts"), [(0.04, range(1000, 1001)), (0.5, range(45, 52))]
)
def test_throttle_limits_only_slow_checkpoints(monkeypatch, write_seconds, expected_counts):
    clock = [0.0]
    monkeypatch.setattr(checkpoint, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    throttle, write_count = CheckpointThrottle(), 0
    for _ in range(1000):
        clock[0] += 1
        if throttle.is_due:
            with throttle.measure_write():
                clock[0] += write_seconds
            write_count += 1
    assert write_count in expected_counts


def test_mean_is_empty_if_one_seed_diverges_on_test(project, run_study):
    body = """
def evaluate(self, split):
    return {"loss": np.inf if (split, self.context.seed) == ("test", 2) else 1}
"""
    project.write_study(task=write_task(project, body))
    assert "its test loss is not finite on every seed" in run_study(exit_status=1).stdout
    assert project.read_rows("results")[0]["loss_mean"] == ""


def test_retried_failure_resumes_from_checkpoint(project, run_study):
    project.write_study(epochs=9, config={"fault": "flag", "fault_epoch": 8}, watch="toy.py", **ONE_SEED)
    (project.path / "flag").touch()
    run_study(exit_status=1)
    (project.path / "flag").unlink()
    run_study("--retry-failed")
    assert [call["epoch"] for call in project.read_calls("train")] == [1, 2, 3, 4, 5, 6, 7, 8, 8, 9]
    assert not list(project.out.glob("state/resume/*/*"))
