"""A script's reports: how a line of output becomes one, and how they are stored in a checkpoint."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from orchestrator.base.config_values import FrozenModel
from orchestrator.base.metrics import Metrics, convert_metrics
from orchestrator.tasks.script_task.runtime.output_hooks import RANK_MARKER
from orchestrator.tasks.script_task.runtime.patterns import (
    EPOCH_KEY,
    NUMBER,
    compile_line_filter,
    extract_number,
    split_redraws,
)
from orchestrator.tasks.trainable import TrialError

COUNTER = re.compile(r"\b(?:epoch|step|iter)[a-z]*\W*\d", re.IGNORECASE)
UNFINISHED_BAR = re.compile(r"\b\d\d?%\|")
MAX_REDRAWS = 20  # the earlier contents of a line that are parsed
TRAINING_SUMMARY = "'train_runtime':"  # in the line that the Trainer of transformers prints after training


class Report(FrozenModel):
    """One `orchestrator.log` call, one line that matches a pattern, or a change of the script's state."""

    kind: Literal["metrics", "next_line", "training_end", "resume", "exit"] = "metrics"
    metrics: Metrics = Field(default_factory=dict)
    origin: str = ""  # equal for the reports of one statement: its call stack, or its line without numbers
    numbers: list[str] = Field(default_factory=list)  # in its line, if that states an epoch or a step
    # The objective and the epoch in each earlier content of its line, if the line was rewritten.
    hidden_metrics: list[Metrics] = Field(default_factory=list)
    is_unfinished_bar: bool = False

    def is_duplicate_report(self, other: Report) -> bool:
        """Return whether one line is the other with a prefix, as from a second logging handler."""
        shorter, longer = sorted([self.numbers, other.numbers], key=len)
        return bool(shorter) and self.metrics == other.metrics and longer[-len(shorter) :] == shorter


def parse_line(line: str, patterns: Mapping[str, str], objective_metric: str) -> Report | None:
    if not patterns or RANK_MARKER.search(line):
        return None
    *redraws, text = split_redraws(line)
    metrics = _extract_metrics(text, patterns)
    if TRAINING_SUMMARY in text:
        return Report(kind="training_end", metrics=metrics)
    hidden_metrics = [
        {name: values[name] for name in (objective_metric, EPOCH_KEY) if name in values}
        for redraw in redraws[-MAX_REDRAWS:]
        if objective_metric in (values := _extract_metrics(redraw, patterns, skip_invalid=True))
    ]
    if not metrics and not hidden_metrics:
        return None
    return Report(
        metrics=metrics,
        origin=NUMBER.sub("#", " ".join(text.split())),
        numbers=NUMBER.findall(text) if objective_metric in metrics and COUNTER.search(text) else [],
        hidden_metrics=hidden_metrics,
        is_unfinished_bar=bool(UNFINISHED_BAR.search(text)),
    )


def parse_training_lines(lines: Sequence[str], patterns: Mapping[str, str]) -> Report | None:
    """Return one report with the last value of each metric in `lines`, which have no score."""
    metrics: Metrics = {}
    for name, pattern in patterns.items():
        for line in filter(compile_line_filter([pattern]).search, reversed(lines)):
            text = "" if RANK_MARKER.search(line) else split_redraws(line)[-1]
            if values := _extract_metrics(text, {name: pattern}):
                metrics |= values
                break
    return Report(metrics=metrics) if metrics else None


def _extract_metrics(text: str, patterns: Mapping[str, str], *, skip_invalid: bool = False) -> Metrics:
    values = {}
    for name, pattern in patterns.items():
        try:
            if (value := extract_number(pattern, text)) is not None:
                values[name] = value
        except ValueError as error:
            if not skip_invalid:
                raise TrialError(f"task.patterns.{name}: {error}") from None
    return convert_metrics(values, "the script") if values else {}


class ReportLog(BaseModel):
    """The reports of one training run. This is the script's state in a checkpoint."""

    reports: list[Report] = Field(default_factory=list)
    is_finished: bool = False  # the script has exited, or was stopped for good
    was_restarted: bool = False  # an earlier attempt was discarded, because it lacked an evaluation
    ignores_patience: bool = False  # the script's only test score is of a model from after the early stop
    has_late_improvement: bool = False  # the script reported a better score while it was being stopped
    shared_checkpoint: str | None = None  # a file that the script loaded, and another training run wrote
    discarded_metrics: list[str] = Field(default_factory=list)  # test metrics that `test_metrics` omits

    def add_report(self, report: Report, significant_names: Collection[str]) -> None:
        """Merge consecutive reports that have none of `significant_names`, such as one per training step."""

        def is_mergeable(candidate: Report) -> bool:
            return (
                candidate.kind == "metrics"
                and not candidate.hidden_metrics
                and candidate.metrics.keys().isdisjoint(significant_names)
            )

        if self.reports and is_mergeable(report) and is_mergeable(self.reports[-1]):
            report = Report(metrics=self.reports.pop().metrics | report.metrics)
        self.reports.append(report)

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, state: Any) -> Any:
        """Format 1 has each epoch's validation metrics, and the test metrics with and between the epochs."""
        if "epochs" not in state:
            return state

        def select_values(section: str, epoch: int) -> Metrics:
            return {
                name: values[str(epoch)] for name, values in state[section].items() if str(epoch) in values
            }

        reports: list[dict[str, object]] = [{"metrics": select_values("between", 0)}]
        for epoch, validation in enumerate(state["epochs"], start=1):
            reports.append({"metrics": validation | select_values("with_epoch", epoch)})
            reports.append({"metrics": select_values("between", epoch)})
        reports += [{"kind": "exit"}] * state["ended"]
        return {"reports": reports, "is_finished": state["ended"]}


def drop_epoch_key(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if name != EPOCH_KEY}
