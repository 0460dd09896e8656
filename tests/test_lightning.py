"""orchestrator.lightning.LogCallback. Each metric is a function of the number of trained batches."""

from datetime import timedelta

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, IterableDataset

from orchestrator.lightning import LogCallback
from orchestrator.tasks.script_task.runtime.channel import CHANNEL_VARIABLE
from tests.callback_job import AbortError, create_job  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")
BATCH_COUNT = 4


@pytest.fixture
def objective():
    return "val_loss"


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.zeros(BATCH_COUNT, 1))


class BatchCounter(lightning.LightningModule):
    def __init__(self, is_stream=False):
        super().__init__()
        self.is_stream, self.lr, self.batch_size = is_stream, 0.1, 1
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("batch_count", torch.zeros(()))

    def train_dataloader(self):
        return DataLoader(Stream() if self.is_stream else torch.zeros(BATCH_COUNT, 1), self.batch_size)

    def val_dataloader(self):
        return DataLoader(torch.zeros(1, 1))

    test_dataloader = val_dataloader

    def training_step(self, batch):
        self.batch_count += 1
        self.log("step_value", self.batch_count.item())
        self.log("epoch_mean", self.batch_count.item(), on_step=False, on_epoch=True)
        return self.weight.square()

    def on_train_epoch_end(self):
        self.log("epoch_end", self.batch_count.item())

    def validation_step(self, batch):
        self.log("val_loss", self.batch_count.item())

    def test_step(self, batch):
        self.log_dict({"val_loss": -1.0, "test_loss": self.batch_count.item()})

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.lr)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def create_trainer(*callbacks, **options):
    defaults = {
        "max_epochs": 2,
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
    }
    return lightning.Trainer(callbacks=[*callbacks, LogCallback()], **defaults | options)


def assert_batch_counts(job, batch_counts, batches_per_epoch=BATCH_COUNT):
    assert job.epochs == pytest.approx([count / batches_per_epoch for count in batch_counts])
    assert list(job.evaluations.values()) == [{"val_loss": count} for count in batch_counts]


@pytest.mark.parametrize(
    ("options", "batch_counts", "batches_per_epoch"),
    [
        ({}, [4, 8], 4),
        ({"val_check_interval": 0.5}, [2, 4, 6, 8], 4),
        ({"val_check_interval": 3}, [3, 7], 4),
        ({"val_check_interval": 3, "check_val_every_n_epoch": None}, [3, 6], 4),
        ({"val_check_interval": timedelta(microseconds=1), "max_epochs": 1}, [1, 2, 3, 4], 4),
        ({"check_val_every_n_epoch": 2, "max_epochs": 5}, [8, 16], 4),
        ({"val_check_interval": 2, "max_epochs": None, "max_steps": 6}, [2, 4, 6], 4),
        ({"val_check_interval": 1, "limit_train_batches": 0.5}, [1, 2, 3, 4], 2),
        ({"val_check_interval": 2, "accumulate_grad_batches": 3}, [2, 4, 6, 8], 4),
    ],
)
def test_validation_is_reported_at_its_epoch(job, options, batch_counts, batches_per_epoch):
    create_trainer(**options).fit(BatchCounter())
    assert_batch_counts(job, batch_counts, batches_per_epoch)


@pytest.mark.parametrize(
    ("options", "batch_counts", "batches_per_epoch"),
    [
        ({}, [4, 8], 4),
        ({"val_check_interval": 1, "limit_train_batches": 2}, [1, 2, 3, 4], 2),
        ({"val_check_interval": 2, "max_epochs": None, "max_steps": 6}, [2, 4, 6], 6),
    ],
)
def test_stream_validation_is_reported_at_its_epoch(job, options, batch_counts, batches_per_epoch):
    create_trainer(**options).fit(BatchCounter(is_stream=True))
    assert_batch_counts(job, batch_counts, batches_per_epoch)


def test_unknown_epoch_length_aborts(job):
    with pytest.raises(AbortError, match="limit_train_batches"):
        create_trainer(val_check_interval=2).fit(BatchCounter(is_stream=True))


@pytest.mark.parametrize("length", [{"max_epochs": 3}, {"max_epochs": None, "max_steps": 12}], ids=str)
@pytest.mark.parametrize(
    ("interval", "checkpoint_options", "step"),
    [
        (1.0, {}, 4),
        (2, {}, 4),
        (2, {}, 6),
        (2, {"every_n_train_steps": 1}, 4),
        (2, {"every_n_train_steps": 1}, 5),
    ],
)
def test_resumed_fit_continues_epochs(job, length, interval, checkpoint_options, step):
    checkpoint = ModelCheckpoint(".", "{step}", save_top_k=-1, **checkpoint_options)
    create_trainer(checkpoint, val_check_interval=interval, **length).fit(BatchCounter())
    expected = {epoch: metrics for epoch, metrics in job.evaluations.items() if metrics["val_loss"] > step}
    job.restart_script()
    create_trainer(val_check_interval=interval, **length).fit(BatchCounter(), ckpt_path=f"step={step}.ckpt")
    assert {
        epoch: value for epoch, value in job.evaluations.items() if epoch != step / BATCH_COUNT
    } == expected


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_evaluation_is_reported_before_its_checkpoint_is_saved(job, interval):
    last_epochs = []

    class RecordingCheckpoint(ModelCheckpoint):
        def _save_checkpoint(self, trainer, filepath):
            super()._save_checkpoint(trainer, filepath)
            last_epochs.append(job.epochs[-1])

    create_trainer(RecordingCheckpoint("."), val_check_interval=interval).fit(BatchCounter())
    assert last_epochs == job.epochs


def test_resumed_fit_with_more_steps_continues_epochs(job):
    trainer = create_trainer(max_epochs=None, max_steps=4)
    trainer.fit(BatchCounter())
    trainer.save_checkpoint("last.ckpt")
    create_trainer(max_epochs=None, max_steps=12).fit(BatchCounter(), ckpt_path="last.ckpt")
    assert_batch_counts(job, [4, 8, 12])


@pytest.mark.parametrize("length", [{}, {"max_epochs": None, "max_steps": 4}], ids=["epochs", "steps"])
def test_tuner_reports_nothing(job, length):
    trainer, module = create_trainer(**length), BatchCounter()
    Tuner(trainer).lr_find(module, num_training=6, update_attr=False)
    Tuner(trainer).scale_batch_size(module, init_val=1, max_trials=2, max_val=2)
    assert not job.reports
    trainer.fit(module)
    assert_batch_counts(job, [2, 4], batches_per_epoch=2)


def test_loops_outside_fit_report_only_test_metrics(job):
    job.configure(test_metrics=["test_loss"])
    trainer, module = create_trainer(), BatchCounter()
    trainer.validate(module)
    trainer.fit(module)
    trainer.validate(module)
    trainer.test(module)
    job.exit_script()
    assert_batch_counts(job, [4, 8])
    assert job.reports[-1] == (None, {"test_loss": 8})
    assert not any("val_loss" in metrics for metrics in job.other_reports)


def test_training_metrics_belong_to_their_epoch(job):
    create_trainer(LearningRateMonitor(), ModelCheckpoint("."), logger=CSVLogger(".")).fit(BatchCounter())
    assert job.reports == [
        (None, pytest.approx({"step_value": 4, "epoch_mean": 2.5, "epoch_end": 4, "lr-SGD": 0.1})),
        (1, {"val_loss": 4}),
        (None, pytest.approx({"step_value": 8, "epoch_mean": 6.5, "epoch_end": 8, "lr-SGD": 0.05})),
        (2, {"val_loss": 8}),
    ]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("step_value", {0.5: 2, 1: 4, 1.5: 6, 2: 8}),
        ("epoch_mean", {1: 2.5, 2: 6.5}),
        ("epoch_end", {1: 4, 2: 8}),
    ],
)
def test_objective_from_training_hook_has_current_value(job, metric, expected):
    job.configure(objective=metric)
    create_trainer(ModelCheckpoint("."), val_check_interval=0.5).fit(BatchCounter())
    assert {epoch: metrics[metric] for epoch, metrics in job.evaluations.items()} == expected


def test_validation_value_overrides_training_value_of_same_name(job):
    class SharedName(BatchCounter):
        def on_train_epoch_end(self):
            self.log("val_loss", -1.0)

    create_trainer(check_val_every_n_epoch=2, max_epochs=4).fit(SharedName())
    assert_batch_counts(job, [8, 16])
    assert not any("val_loss" in metrics for metrics in job.other_reports)


def test_test_command_reports_validate_and_test(job):
    job.configure(is_test=True)
    create_trainer().validate(BatchCounter())
    create_trainer().test(BatchCounter())
    assert job.reports == [(None, {"val_loss": 0}), (None, {"val_loss": -1, "test_loss": 0})]


def test_second_fit_must_continue_first(job):
    trainer, module = create_trainer(max_epochs=1), BatchCounter()
    trainer.fit(module)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module)
    create_trainer().fit(module)
    assert_batch_counts(job, [4, 8, 12, 16])
    with pytest.raises(AbortError, match="second training loop"):
        create_trainer().fit(BatchCounter())


def test_single_validation_without_fit_is_reported_at_exit(job):
    create_trainer().validate(BatchCounter())
    job.exit_script()
    assert job.reports == [(None, {"val_loss": 0})]


def test_fit_without_validation_prints_hint(job, capsys):
    create_trainer(limit_val_batches=0).fit(BatchCounter())
    create_trainer().validate(BatchCounter())
    job.exit_script()
    assert not job.reports and "only validation loops inside fit()" in capsys.readouterr().err


def test_callback_is_inactive_outside_job(job, monkeypatch):
    monkeypatch.delenv(CHANNEL_VARIABLE)
    trainer, module = create_trainer(ModelCheckpoint(".")), BatchCounter()
    for run_loop in (trainer.fit, trainer.validate, trainer.test):
        run_loop(module)
    assert not job.reports and not job.exit_handlers
