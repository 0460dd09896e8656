"""`orchestrator.run`: the Python interface of the `run` command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from orchestrator.commands.progress.display import Display
from orchestrator.commands.run import run_study
from orchestrator.commands.run_setup import RunOptions, compute_deadline
from orchestrator.execution.executor import ExecutorOptions
from orchestrator.study.loader import StudySource, load_study
from orchestrator.study.overrides import Overrides
from orchestrator.tasks.registry import convert_task_object


@dataclass(frozen=True)
class Results:
    """The run directory's CSV tables as DataFrames, without the escaping of spreadsheet formulas."""

    results: pd.DataFrame
    final: pd.DataFrame
    trials: pd.DataFrame
    validation: pd.DataFrame
    comparisons: pd.DataFrame  # empty unless the task has a `compare` hook
    effects: pd.DataFrame  # empty unless the study has `vary`
    sampling: pd.DataFrame  # empty unless the task calls `log_examples`
    ranks: pd.DataFrame  # empty unless the study has several datasets
    folder: Path
    complete: bool  # False if an arm has no result or lacks a final seed (the command's exit status 1)
    warnings: list[str]  # the notes under the tables that limit the validity of their numbers


def run(
    study: StudySource,
    *,
    out: str | os.PathLike[str] | None = None,
    profiles: str | Sequence[str] = (),
    set: Overrides = (),
    executor: str | None = None,
    slots: int | None = None,
    address: str | None = None,
    dashboard: bool = True,
    test: bool = True,
    fresh: bool = False,
    accept_change: str | None = None,
    retry_failed: bool = False,
    retrain: str | Sequence[str] = (),
    cache_from: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    max_time: str | float | None = None,
    quiet: bool = False,
) -> Results:
    """Run or resume `study`, which is a file or a mapping. In a mapping, `task` may be a class object.

    The keyword arguments mirror the command's options; `set` also accepts a mapping such as
    {"search.trials": 4}. Raises InputError for invalid input, and RunError if the run is aborted.
    """
    deadline = compute_deadline(max_time)
    if isinstance(study, Mapping) and "task" in study:
        study = {**study, "task": convert_task_object(study["task"])}
    profiles = [profiles] if isinstance(profiles, str) else list(profiles)
    retrain = [retrain] if isinstance(retrain, str) else list(retrain)
    cache_paths = list(map(Path, [cache_from] if isinstance(cache_from, str | os.PathLike) else cache_from))
    output_directory, report = run_study(
        load_study(study, profiles, [set] if isinstance(set, str) else set),
        None if out is None else Path(out),
        RunOptions(profiles, test, fresh, accept_change, retry_failed, retrain, cache_paths, deadline),
        ExecutorOptions(executor, slots, address, dashboard),
        Display(quiet=quiet),
    )
    frames = {name: _build_data_frame(table.columns, table.rows) for name, table in report.csv_tables.items()}
    warnings = list(dict.fromkeys(warning for table in report.tables for warning in table.warnings))
    return Results(**frames, folder=output_directory, complete=report.complete, warnings=warnings)


def _build_data_frame(columns: list[str], rows: list[list[object]]) -> pd.DataFrame:
    # NaN, unlike None, gives a numeric dtype to a column whose values are all missing.
    return pd.DataFrame(
        [[float("nan") if value is None else value for value in row] for row in rows], columns=columns
    )
