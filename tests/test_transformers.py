"""orchestrator.transformers.LogCallback, and the example that uses it."""

import runpy
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from torch.utils.data import IterableDataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from orchestrator.tasks.script_task.runtime.channel import CHANNEL_VARIABLE
from orchestrator.transformers import LogCallback
from tests.callback_job import AbortError, create_job  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = Path(__file__).parents[1] / "examples/lora"
VALIDATION_DATA = [{"labels": 0.0}] * 4
TEST_DATA = [{"labels": 100.0}]


@pytest.fixture
def objective():
    return "eval_loss"


class Stream(IterableDataset):
    def __iter__(self):
        return iter(VALIDATION_DATA)


class BatchCounter(torch.nn.Module):
    """Its loss is the number of trained batches plus the label."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("batch_count", torch.zeros(()))

    def forward(self, labels):
        self.batch_count += self.training
        return {"loss": 0 * self.weight + self.batch_count + labels.mean(), "logits": labels}


class EvaluatingCallback(TrainerCallback):
    def __init__(self, trainer, event):
        setattr(self, event, lambda *_, **__: trainer.evaluate(TEST_DATA) and None)


def create_trainer(train_dataset=VALIDATION_DATA, eval_dataset=VALIDATION_DATA, **options):
    defaults = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": 1,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = TrainingArguments(".", **defaults | options)
    return Trainer(BatchCounter(), arguments, None, train_dataset, eval_dataset, callbacks=[LogCallback()])


def assert_batch_counts(job, batch_counts, batches_per_epoch=4):
    assert job.epochs == pytest.approx([count / batches_per_epoch for count in batch_counts])
    assert list(job.evaluations.values()) == [{"eval_loss": count} for count in batch_counts]


@pytest.mark.parametrize(
    ("options", "batch_counts", "batches_per_epoch"),
    [
        ({"eval_strategy": "epoch"}, [4, 8], 4),
        ({"eval_steps": 0.25, "num_train_epochs": 1}, [1, 2, 3, 4], 4),
        ({"max_steps": 5}, [2, 4, 5], 4),
        ({"eval_steps": 1, "gradient_accumulation_steps": 3}, [3, 4, 7, 8], 4),
        ({"train_dataset": Stream(), "max_steps": 8}, [2, 4, 6, 8], 8),
    ],
)
def test_evaluation_is_reported_at_its_epoch(job, options, batch_counts, batches_per_epoch):
    create_trainer(**options).train()
    assert_batch_counts(job, batch_counts, batches_per_epoch)


@pytest.mark.parametrize(
    "options",
    [{}, {"ignore_data_skip": True}, {"train_dataset": Stream(), "max_steps": 8}],
    ids=["map", "ignore_data_skip", "stream"],
)
def test_resumed_training_continues_epochs(job, options):
    create_trainer(save_strategy="steps", save_steps=2, **options).train()
    expected = dict(list(job.evaluations.items())[1:])
    job.restart_script()
    create_trainer(eval_on_start=True, **options).train("checkpoint-2")
    assert job.evaluations == expected


def test_evaluations_outside_training_report_only_test_metrics(job):
    job.configure(test_metrics=["test_loss"])
    trainer = create_trainer(
        eval_on_start=True, load_best_model_at_end=True, save_strategy="steps", save_steps=2
    )
    trainer.callback_handler.callbacks.insert(0, EvaluatingCallback(trainer, "on_train_end"))
    trainer.evaluate()
    trainer.train()
    trainer.evaluate(TEST_DATA)
    trainer.predict(TEST_DATA)
    assert_batch_counts(job, [2, 4, 6, 8])
    assert job.other_reports == [{"test_loss": 102}]


def test_several_datasets_form_one_evaluation(job):
    job.configure(objective="eval_val_loss", test_metrics=["eval_test_loss"])
    datasets = {"val": VALIDATION_DATA, "test": TEST_DATA}
    create_trainer(eval_dataset=datasets, eval_strategy="epoch", eval_on_start=True).train()
    assert job.reports == [
        (1, {"eval_val_loss": 4, "eval_test_loss": 104}),
        (2, {"eval_val_loss": 8, "eval_test_loss": 108}),
    ]


def test_training_logs_are_training_metrics(job):
    create_trainer(
        eval_strategy="epoch", logging_strategy="epoch", include_num_input_tokens_seen="all"
    ).train()
    assert [epoch for epoch, _ in job.reports] == [None, 1, None, 2]
    assert [metrics["loss"] for metrics in job.other_reports] == [2.5, 6.5]
    assert set(job.other_reports[0]) == {"loss", "grad_norm", "learning_rate", "num_input_tokens_seen"}


def test_test_command_reports_scalars_except_timing_metrics(job):
    job.configure(is_test=True)
    trainer = create_trainer()
    trainer.compute_metrics = lambda _: {"accuracy": 0.5, "per_class": [0.25, 0.75], "summary": "text"}
    trainer.evaluate()
    trainer.predict(TEST_DATA)
    assert job.reports == [
        (None, {"eval_loss": 0, "eval_accuracy": 0.5}),
        (None, {"test_loss": 100, "test_accuracy": 0.5}),
    ]


def test_two_datasets_with_objective_name_abort(job):
    trainer = create_trainer(eval_strategy="epoch")
    trainer.add_callback(EvaluatingCallback(trainer, "on_step_end"))
    with pytest.raises(AbortError, match="different values of eval_loss"):
        trainer.train()


def test_second_training_continues_only_same_model(job):
    trainer = create_trainer()
    trainer.train()
    trainer.train()
    assert job.epochs == [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4]
    with pytest.raises(AbortError, match="second training loop"):
        create_trainer().train()


def test_evaluation_only_after_training_prints_hint(job, capsys):
    trainer = create_trainer(eval_strategy="no")
    trainer.train()
    trainer.evaluate()
    job.exit_script()
    assert not job.reports and "set eval_strategy" in capsys.readouterr().err


def test_callback_is_inactive_outside_job(job, monkeypatch):
    monkeypatch.delenv(CHANNEL_VARIABLE)
    trainer = create_trainer(logging_steps=1)
    trainer.train()
    trainer.predict(TEST_DATA)
    assert not job.reports and not job.exit_handlers


def test_lora_example_matches_independent_evaluation(project, invoke_cli):
    example = runpy.run_path(str(EXAMPLE / "finetune.py"))
    try:
        tokenizer = AutoTokenizer.from_pretrained(example["MODEL_NAME"])
        model = AutoModelForSequenceClassification.from_pretrained(
            example["MODEL_NAME"], num_labels=len(example["PACKAGES"])
        )
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    overrides = ["arms.full=null", "report.baseline=null", "arms.lora.space=null", "final.seeds=1"]
    overrides += ["config.train-size=32", "config.lr=0.01"]
    # Without {split}, the test command runs once. Each process spends most of its time on imports.
    overrides += ["task.test=python finetune.py {args} --out {folder} --evaluate test"]
    invoke_cli("run", EXAMPLE / "study.yaml", "--out", project.out, *(f"--set={item}" for item in overrides))

    splits = example["read_splits"](10_000)
    texts = [text for examples in splits.values() for text, _ in examples]
    assert len(set(texts)) == len(texts)
    test_texts, labels = zip(*splits["test"], strict=True)
    inputs = tokenizer(
        list(test_texts), padding=True, truncation=True, max_length=example["MAX_TOKENS"], return_tensors="pt"
    )
    (adapter_file,) = project.out.glob("best/lora/seed-*/adapter_config.json")
    with torch.no_grad():
        logits = PeftModel.from_pretrained(model, adapter_file.parent).eval()(**inputs).logits
    (row,) = project.read_rows("final")
    accuracy = (logits.argmax(-1) == torch.tensor(labels)).double().mean().item()
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).item()
    assert (float(row["eval_accuracy"]), float(row["eval_loss"])) == pytest.approx((accuracy, loss), rel=1e-4)
