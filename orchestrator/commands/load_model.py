"""`orchestrator.load`: a run's final model, restored with the task's current code."""

import os
import warnings
from pathlib import Path
from typing import Any

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.commands.saved_models import build_saved_model, open_stored_study
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import format_cell_id
from orchestrator.tasks.registry import get_adapter


def load(
    run: str | os.PathLike[str],
    arm: str | None = None,
    dataset: str | None = None,
    *,
    seed: int | None = None,
) -> Any:
    """Return an arm's task, built with its selected config and holding the state that was tested.

    `arm` and `dataset` may be omitted if there is only one, and `seed` defaults to the first.
    """
    run_directory = RunDirectory(Path(run).expanduser().resolve())
    analysis = RunAnalysis.from_directory(run_directory)
    study = analysis.study
    cell_id = format_cell_id(
        _resolve_argument("arm", arm, study.arms), _resolve_argument("dataset", dataset, study.datasets)
    )
    records = {
        record.trial.seed: record for record in analysis.final_runs[cell_id] if record.status == "complete"
    }
    if not records:
        raise InputError(
            f"{run_directory.path}: {study.cells_by_id[cell_id].label} has no finished final run."
        )
    record = records[_resolve_argument("seed", min(records) if seed is None else seed, list(records))]
    with open_stored_study(run_directory, analysis.manifest) as loaded:
        model = build_saved_model(run_directory, analysis, record)
        return get_adapter(study.task).load_model(loaded, model, warnings.warn)


def _resolve_argument(name: str, value: Any, choices: list[Any]) -> Any:
    if value is None and len(choices) == 1:
        return choices[0]
    if value not in choices:
        message = f"name the {name}" if value is None else f"there is no {name} {value!r}"
        hint = nearest_hint("" if value is None else value, filter(None, choices))
        raise InputError(f"load: {message}. {hint}")
    return value
