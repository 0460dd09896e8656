"""The sentences that describe a script task under the tables, and the notes that precede a run."""

from orchestrator.base.metrics import has_test_name
from orchestrator.study.schema import Command
from orchestrator.tasks.script_task.template import find_placeholders, uses_placeholder


def build_captions(command: Command, argv: list[str], objective_metric: str) -> list[str]:
    sentences = []
    if uses_placeholder(command.test, "split"):
        sentences.append("Each tested model first reproduced its best validation score.")
    elif command.test:
        sentences.append(
            "The tested model is unverified: the script chooses which of its saved models is tested."
        )
    if has_test_name(objective_metric) and not uses_placeholder(command.test, "split"):
        sentences.append(
            f"The objective, {objective_metric}, is named like a test metric, but was used for selection."
        )
    if command.test_metrics:
        sentences.append(
            "The script evaluated the test split in every trial; its test metrics "
            f"({', '.join(command.test_metrics)}) were excluded from the search and the selection."
        )
    if "seed" not in find_placeholders(argv):
        sentences.append("The seed was not passed to the script.")
    return sentences


def build_notes(command: Command, argv: list[str]) -> list[str]:
    notes = []
    if "seed" not in find_placeholders(argv):
        notes.append(
            "task.command has no {seed}, so the final runs differ only if the script uses a random seed."
        )
    if command.test and not uses_placeholder(command.test, "split"):
        notes.append("task.test has no {split}, so nothing verifies that it loads the selected model.")
    if not command.test and not command.test_metrics:
        notes.append("The task has neither 'test' nor 'test_metrics', so the run stops after the selection.")
    return notes
