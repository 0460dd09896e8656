"""The values of the built-in placeholders of a command."""

from pathlib import Path

from orchestrator.base.task_types import Context, Split
from orchestrator.planning.jobs import Trial
from orchestrator.store.run_directory import SCRIPT_DIRECTORY

CONFIG_FILE = "config.yaml"
# A config key of the same name takes precedence over these, and is an error for the other placeholders.
OVERRIDABLE_PLACEHOLDERS = ("arm", "trial", "phase", "split")


def get_training_placeholders(trial: Trial, context: Context) -> dict[str, object]:
    return {
        "epochs": context.epochs,
        "seed": context.seed,
        "folder": str(context.folder / SCRIPT_DIRECTORY),
        "config": str(context.folder / CONFIG_FILE),
        "cache": str(context.cache),
        "device": context.device,
        "threads": context.threads,
    } | get_trial_placeholders(trial)


def get_trial_placeholders(trial: Trial) -> dict[str, object]:
    return {"arm": trial.arm, "trial": trial.number, "phase": trial.phase}


def get_test_placeholders(best_epoch: float, split: Split) -> dict[str, object]:
    """Return the placeholders that only the test command has."""
    return {"best_epoch": best_epoch, "split": split}


def get_example_placeholders(*, is_test: bool) -> dict[str, object]:
    trial = Trial(arm="default", dataset="", phase="search", number=0, seed=0, params={})
    values = get_training_placeholders(trial, Context(0, "cpu", 1, 1, "", Path(), Path()))
    return values | get_test_placeholders(1, "test") if is_test else values
