"""`orchestrator.log` and `orchestrator.log_examples`, through which a task reports scores."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.base.example_scores import PATH_VARIABLE, build_columns, write_columns
from orchestrator.base.metrics import convert_metrics
from orchestrator.tasks.script_task.runtime.channel import format_call_stack, is_in_job, send_message
from orchestrator.tasks.script_task.runtime.ranks import get_rank
from orchestrator.tasks.script_task.runtime.signal_hooks import record_signals


def log(metrics: Any = None, /, **keyword_metrics: Any) -> None:
    """Report metrics to the job that runs this script. A call that includes the objective is an evaluation.

    This is a no-op outside a job, and in a process whose rank is not 0.
    """
    if is_in_job() and not get_rank():
        values = convert_metrics({**(metrics or {}), **keyword_metrics}, "orchestrator.log")
        record_signals()
        send_message(metrics=values, origin=format_call_stack())


def log_examples(scores: Mapping[str, Any], *, groups: Any = None, weights: Any = None) -> None:
    """Save each test example's score, for confidence intervals that cover the sampling of the test set.

    `scores` maps a metric to a sequence whose mean is that metric. None or NaN excludes an example.
    `groups` has equal labels for examples that are not independent. `weights` is one sequence, or a mapping
    of metrics to sequences. A call replaces the earlier ones. Nothing is saved except in the test of a final
    run, by the process of rank 0.
    """
    columns = build_columns(scores, groups, weights)
    if (path := os.environ.get(PATH_VARIABLE)) and not (is_in_job() and get_rank()):
        write_columns(Path(path), columns)
