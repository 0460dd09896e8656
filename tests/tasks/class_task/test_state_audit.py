"""A task whose state_dict omits something must give the results of uninterrupted training, or an error."""

import itertools
import random
import sys
from contextlib import nullcontext
from textwrap import indent
from types import ModuleType

import numpy as np
import pytest
import torch

from orchestrator.base.task_types import Context
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.tasks.class_task.trainable import MAX_REPEATED_SECONDS, ClassTrainable
from orchestrator.tasks.rng_state import RngState
from orchestrator.tasks.trainable import NewProcessRequiredError, TrialError

TASK_TEMPLATE = """
STEP_COUNT = 0

class Helper:
    count = 0

class Slotted:
    __slots__ = ("count",)

class Task:
    def __init__(self, config, context):
        self.config, self.epoch = config, 0
        self.x = torch.linspace(-1, 1, 16).reshape(8, 2)
        self.model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.05)
{setup}

    def train_epoch(self):
        global STEP_COUNT
        self.epoch += 1
        scale = 1
{training}
        self.optimizer.zero_grad()
        (self.model(self.x) - scale).square().mean().backward()
        self.optimizer.step()

    def evaluate(self, split):
        return {{"loss": (self.model(self.x) - len(split)).square().mean() + {offset}}}

    def state_dict(self):
        return dict(model=self.model.state_dict(), optimizer=self.optimizer.state_dict(), epoch=self.epoch)

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epoch = state["epoch"]
"""
BATCHES = "self.batches = itertools.cycle(range(5))", "scale = next(self.batches)"


@pytest.fixture
def build_trainable(tmp_path, monkeypatch):
    """Each trainable has its own module, as it has in a job's process."""

    def build(setup="", training="", offset="0"):
        module = ModuleType("audited_task")
        vars(module).update(torch=torch, np=np, random=random, itertools=itertools)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        blocks = {"setup": indent(setup, " " * 8), "training": indent(training, " " * 8)}
        exec(TASK_TEMPLATE.format(**blocks, offset=offset), vars(module))
        return ClassTrainable(
            module.Task, {"noise": 1.0}, Context(1, "cpu", 1, 6, "loss", tmp_path, tmp_path)
        )

    monkeypatch.setattr("orchestrator.tasks.class_task.state_audit.MAX_STORED_BYTES", 99_999)
    with RngState("cpu").preserve():
        yield build


def train_epochs(trainable, checkpoint, epoch_count, best_epoch=None):
    trainable.restore_checkpoint(checkpoint)
    while (epoch := len(checkpoint.curve) + 1) <= epoch_count:
        validation = trainable.train_epoch().validation
        checkpoint.curve.append(validation["loss"])
        if epoch == best_epoch:
            checkpoint.best_epoch, checkpoint.best_validation = epoch, validation
        trainable.capture_state(checkpoint, as_best=epoch == best_epoch)
    return checkpoint


@pytest.mark.parametrize(
    ("setup", "training", "restart_reason"),
    [
        ("", "", None),
        ("self.start = random.SystemRandom().random(); self.log = open(__import__('os').devnull)", "", None),
        ("self.history = []", "self.history.append({'loss': 0.5}); self.last_loss = np.float32(1)", None),
        ("self.step = 0", "self.step += 1; scale = self.step", None),
        ("", "self.step = getattr(self, 'step', 0) + 1; scale = self.step", None),
        ("", "STEP_COUNT += 1; scale = STEP_COUNT", None),
        ("", "self.config['noise'] *= 2; scale = self.config['noise']", None),
        ("self.helper = Helper()", "self.helper.count += 1; scale = self.helper.count", None),
        ("self.model[1].tau = 1", "self.model[1].tau /= 2; scale = self.model[1].tau", None),
        ("self.a = self.b = []", "self.a.append(1); scale = len(self.b)", None),
        (
            "self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [4], 0.1)",
            "self.epoch > 1 and self.scheduler.step()",
            None,
        ),
        (
            "self.memory = np.zeros(3); self.view = self.memory[1:]",
            "self.memory += 1; scale = self.view[0]",
            None,
        ),
        ("self.total = torch.zeros(2, 1).bfloat16()", "self.total += 1; scale = self.total[0]", None),
        ("self.total = 0", "self.total += torch.ones(()); scale = self.total; self.last = scale * 2", None),
        ("self.s = Slotted(); self.s.count = 0", "self.s.count += 1; scale = self.s.count", None),
        ("self.batch = self.x[:2]", "self.batch = self.x[self.epoch :][:2]; scale = self.x.sum()", None),
        ("", "with torch.inference_mode(): self.last = self.x * self.epoch", None),
        ("self.memory = np.zeros(9999)", "self.memory += 1; scale = self.memory[0]", None),
        (
            "self.head = torch.nn.Linear(1, 1)",
            "self.head.bias.data += 1; scale = self.head.bias.item()",
            None,
        ),
        (
            "self.scenes = {i: [np.ones(2)] * 9 for i in range(9999)}; self.step = 0",
            "self.step += 1; scale = self.step",
            None,
        ),
        (
            "self.shadow = {i: np.zeros(1) for i in range(600)}",
            "for item in self.shadow.values(): item += 1\nscale = item[0]",
            "restore self.shadow",
        ),
        ("self.rng = np.random.default_rng(0)", "scale = self.rng.random()", None),
        ("self.rng = np.random.RandomState(0)", "scale = self.rng.rand()", None),
        ("self.rng = random.Random(0)", "scale = self.rng.random()", None),
        (
            "self.loader = torch.utils.data.DataLoader(range(9), shuffle=True, generator=torch.Generator())",
            "scale = next(iter(self.loader))",
            None,
        ),
        ("self.memory = np.zeros(99_999)", "self.memory += 1; scale = self.memory[0]", "restore self.memory"),
        (
            "self.memory = torch.zeros(99_999)",
            "self.memory += 1; scale = self.memory[0]",
            "restore self.memory",
        ),
        ("", "self.epoch == 2 and self.model[0].requires_grad_(False)", "self.model.0"),
        ("self.is_warm = False", "scale = 1 + self.is_warm; self.is_warm = True", "restore self.is_warm"),
        (
            "self.second = torch.optim.Adam(self.model.parameters(), 0.05)",
            "self.model(self.x).mean().backward(); self.second.step()",
            "restore self.second",
        ),
        (
            "self.memory = np.zeros(99_999)",
            "STEP_COUNT += 1; self.memory += 1; scale = STEP_COUNT",
            "restore self.memory",
        ),
        (*BATCHES, "the position of self.batches cannot be saved"),
    ],
)
def test_resumed_curve_equals_uninterrupted_curve(build_trainable, setup, training, restart_reason):
    expected = train_epochs(build_trainable(setup, training), Checkpoint(""), 6).curve
    checkpoint = train_epochs(build_trainable(setup, training), Checkpoint(""), 3)
    if restart_reason:
        with pytest.raises(NewProcessRequiredError) as raised:
            build_trainable(setup, training).restore_checkpoint(checkpoint)
        checkpoint = raised.value.checkpoint
    resumed = build_trainable(setup, training)
    assert train_epochs(resumed, checkpoint, 6).curve == expected
    assert restart_reason in resumed.warning if restart_reason else "restarted" not in (resumed.warning or "")
    assert resumed.caveat is None


def test_long_training_resumes_without_iterator_position_and_has_caveat(build_trainable):
    checkpoint = train_epochs(build_trainable(*BATCHES), Checkpoint(""), 3)
    checkpoint.seconds = MAX_REPEATED_SECONDS + 1
    resumed = build_trainable(*BATCHES)
    assert resumed.restore_checkpoint(checkpoint) and "without the position of self.batches" in resumed.caveat


@pytest.mark.parametrize("setup", ["", "self.s = torch.optim.lr_scheduler.StepLR(self.optimizer, 4)"])
def test_format_1_checkpoint_restarts_if_scheduler_is_omitted(build_trainable, setup):
    checkpoint = train_epochs(build_trainable(setup), Checkpoint(""), 2)
    checkpoint.attributes = None
    with pytest.raises(NewProcessRequiredError) if setup else nullcontext():
        assert build_trainable(setup).restore_checkpoint(checkpoint)


def restore_best_model(build_trainable, source):
    """Train for 4 epochs, of which the second is the best, and continue as the training loop does."""
    trainable = build_trainable(*source)
    checkpoint = train_epochs(trainable, Checkpoint(""), 4, best_epoch=2)
    try:
        trainable.verify_best_model(checkpoint)
    except NewProcessRequiredError as error:
        trainable = build_trainable(*source)
        trainable.restore_checkpoint(error.checkpoint)
    return trainable, checkpoint


HEAD = "self.head = torch.nn.Linear(1, 1)", "self.head.bias.data += 1"
LARGE_HEAD = "self.head = torch.nn.Linear(1, 99_999)", HEAD[1]


@pytest.mark.parametrize(
    ("source", "omitted", "is_retrained"),
    [
        (("", "", "0"), None, False),
        (("self.step = 0", "self.step += 1", "0"), None, False),
        (("self.bias = np.zeros(2)", "self.bias += 1", "self.bias[0] * (split == 'test')"), None, False),
        (("self.buffer = np.zeros(99_999)", "self.buffer += 1", "0"), None, False),
        (("", "with torch.inference_mode(): self.last = self.x * self.epoch", "0"), None, False),
        (("torch.nn.utils.spectral_norm(self.model[0])", "", "0"), None, False),
        ((*HEAD, "self.head.bias"), "self.head", False),
        ((*HEAD, "self.head.bias * (split == 'test')"), "self.head", False),
        ((*LARGE_HEAD, "self.head.bias[0] * (split == 'test')"), "self.head", True),
        (("self.bias = np.zeros(99_999)", "self.bias += 1", "self.bias[0]"), "self.bias", True),
        (("self.step = 0", "self.step += 1", "self.step"), "self.step", True),
        (("", "STEP_COUNT += 1", "STEP_COUNT"), "STEP_COUNT", True),
    ],
)
def test_tested_model_is_that_of_best_epoch(build_trainable, source, omitted, is_retrained):
    reference = build_trainable(*source)
    train_epochs(reference, Checkpoint(""), 2)
    expected = reference.evaluate_split("test")
    trainable, checkpoint = restore_best_model(build_trainable, source)
    assert trainable.evaluate_test(checkpoint) == expected
    assert f"state_dict omits {omitted}," in trainable.caveat if omitted else trainable.caveat is None
    assert ("trained again" in (trainable.caveat or "")) == is_retrained


def test_best_epoch_that_cannot_be_trained_again_is_error(build_trainable):
    source = LARGE_HEAD[0], "self.head.bias.data += random.SystemRandom().random()", "self.head.bias[0]"
    with pytest.raises(TrialError, match=r"cannot be tested: state_dict omits self\.head,"):
        restore_best_model(build_trainable, source)


def test_unrepeatable_evaluation_is_not_taken_for_incomplete_state(build_trainable):
    trainable = build_trainable(offset="np.random.default_rng().random() * 1e6")
    trainable.verify_best_model(train_epochs(trainable, Checkpoint(""), 4, best_epoch=2))
    assert trainable.caveat is None


def test_omitted_weights_are_reported_after_first_epoch(build_trainable):
    train_epochs(trainable := build_trainable(*HEAD), Checkpoint(""), 1)
    assert trainable.warning == "has a state_dict that omits the trained self.head"


def test_data_that_evaluation_loads_is_not_stored(build_trainable):
    offset = "vars(self).setdefault('validation_data', np.ones(9999))[0]"
    checkpoint = train_epochs(build_trainable(offset=offset), Checkpoint(""), 2)
    assert sum(len(change.payload or b"") for change in checkpoint.attributes.values()) < 1000
    assert build_trainable(offset=offset).restore_checkpoint(checkpoint)
