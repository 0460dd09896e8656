"""Calls a task's `compare` and `overview` hooks, in a separate process that imports the code snapshot."""

import dataclasses
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import compute_digest
from orchestrator.base.metrics import convert_metrics
from orchestrator.planning.jobs import Record
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.comparisons import Comparisons, Row
from orchestrator.store.generated_files import GeneratedFiles
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import format_cell_id
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter

type Hook = Callable[..., Any]


def compare_arms(
    run_directory: RunDirectory,
    analysis: RunAnalysis,
    inspection: TaskInspection,
    warn: Callable[[str], None],
) -> RunAnalysis:
    """Return `analysis` with the missing comparisons added."""
    has_inputs = (inspection.has_compare_hook and analysis.baseline_pairs) or (
        inspection.has_overview_hook and any(analysis.tested_runs.values())
    )
    if not has_inputs or analysis.comparisons.covers == _compute_input_digest(analysis):
        return analysis
    code_file = inspection.code.save_snapshot(run_directory)
    command = [sys.executable, "-P", "-m", __name__, str(run_directory.path), str(code_file)]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        warn(
            f"The task's compare() or overview() failed; its output is incomplete:\n{process.stderr.strip()}"
        )
    return dataclasses.replace(analysis, comparisons=Comparisons.read(run_directory))


def _compute_input_digest(analysis: RunAnalysis) -> str:
    tested_keys = [record.trial.key for records in analysis.tested_runs.values() for record in records]
    return compute_digest([tested_keys, analysis.pair_digests, analysis.code_version])


def _call_hooks(run_directory: RunDirectory, code_file: Path) -> None:
    analysis = RunAnalysis.from_directory(run_directory)
    load_hook = partial(get_adapter(analysis.study.task).load_hook, code_file)
    compare, describe, overview = map(load_hook, ("compare", "describe_comparison", "overview"))
    try:
        comparisons = _call_compare(compare, str(describe()) if describe else "", run_directory, analysis)
    finally:
        with GeneratedFiles(
            run_directory, run_directory.overview_figures
        ).stage_directory() as staging_directory:
            if overview:
                _call_overview(overview, run_directory, analysis, staging_directory)
    comparisons.model_copy(update={"covers": _compute_input_digest(analysis)}).write(run_directory)


def _call_compare(
    compare: Hook | None, caption: str, run_directory: RunDirectory, analysis: RunAnalysis
) -> Comparisons:
    rows = dict(analysis.comparisons.rows)
    for cell_id, pairs in analysis.baseline_pairs.items():
        if compare and cell_id not in analysis.comparison_rows:
            arm, baseline = (
                _map_seed_directories(records, run_directory) for records in zip(*pairs, strict=True)
            )
            rows[analysis.pair_digests[cell_id]] = _convert_row(compare(arm, baseline) or {})
            Comparisons(caption=caption, rows=rows).write(run_directory)
    return Comparisons(caption=caption, rows=rows)


def _call_overview(
    overview: Hook, run_directory: RunDirectory, analysis: RunAnalysis, staging_directory: Path
) -> None:
    for dataset in analysis.study.datasets:
        records_by_arm = {
            arm: analysis.tested_runs[format_cell_id(arm, dataset)] for arm in analysis.study.arms
        }
        arms = {
            arm: _map_seed_directories(records, run_directory)
            for arm, records in records_by_arm.items()
            if records
        }
        if arms:
            relative_path = run_directory.get_overview_directory(dataset).relative_to(
                run_directory.overview_figures
            )
            output_directory = staging_directory / relative_path
            output_directory.mkdir(parents=True, exist_ok=True)
            overview(arms, output_directory)


def _map_seed_directories(records: Iterable[Record], run_directory: RunDirectory) -> dict[int, Path]:
    return {record.trial.seed: run_directory.get_trial_directory(record.trial) for record in records}


def _convert_row(values: Mapping[str, Any]) -> Row:
    return {
        str(name): value
        if type(value) in (str, int)
        else convert_metrics({name: value}, "compare")[str(name)]
        for name, value in values.items()
    }


if __name__ == "__main__":
    _call_hooks(RunDirectory(Path(sys.argv[1])), Path(sys.argv[2]))
