"""`export`: writes a run in the formats of optuna-dashboard and TensorBoard."""

import json
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from orchestrator.base.errors import RunError
from orchestrator.planning.jobs import Record
from orchestrator.planning.search.optuna_adapter import export_search
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store.damage import report_damage
from orchestrator.store.generated_files import GeneratedFiles
from orchestrator.store.run_directory import RunDirectory


def export_run(path: Path) -> list[str]:
    """Export the run at `path`. Return the shell commands that open the exported files."""
    run_directory = RunDirectory(path.expanduser())
    analysis = RunAnalysis.from_directory(run_directory)
    output_directory = run_directory.path / "export"
    objective = analysis.study.objective
    searches_by_name = {
        plan.cell.label + f", replicate {search.replicate}" * (len(plan.searches) > 1): search
        for plan in analysis.plan.cells.values()
        for search in plan.searches
        if search.strategy.records
    }
    try:
        with GeneratedFiles(run_directory, output_directory).stage_directory() as staging_directory:
            for record in analysis.records:
                curve_directory = staging_directory / "tensorboard" / record.trial.key
                _write_curves(run_directory, record, objective.metric, curve_directory)
            url = _build_storage_url(staging_directory)
            for name, search in searches_by_name.items():
                export_search(url, name, search.cell, search.strategy.sorted_records, objective)
    except OSError as error:
        raise RunError(f"{output_directory}: cannot write the export: {error.strerror}.") from None
    commands = [["optuna-dashboard", _build_storage_url(output_directory)]] * bool(searches_by_name) + [
        ["tensorboard", "--logdir", str(output_directory / "tensorboard")]
    ]
    return list(map(shlex.join, commands))


def _build_storage_url(directory: Path) -> str:
    return f"sqlite:///{quote(str(directory / 'optuna.db'))}"


def _read_epochs(run_directory: RunDirectory, record: Record) -> list[dict[str, Any]]:
    if not (path := run_directory.get_epoch_log(record.trial)).exists():
        return []
    with report_damage(path, "epoch log", "delete it to export only the objective of this training run"):
        epochs = list(map(json.loads, path.read_bytes().splitlines()))
        if len(epochs) < len(record.curve):
            raise ValueError(f"expected {len(record.curve)} lines, got {len(epochs)}")
    return epochs


def _write_curves(
    run_directory: RunDirectory, record: Record, objective_metric: str, output_directory: Path
) -> None:
    epochs = _read_epochs(run_directory, record) or [
        {"val": {objective_metric: score}} for score in record.curve
    ]
    output_directory.mkdir(parents=True)
    writer = RecordWriter(str(output_directory.absolute() / "events.out.tfevents.0"))
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    steps = record.curve_steps if len(record.curve) == len(epochs) else range(1, len(epochs) + 1)
    for step, epoch in zip(steps, epochs, strict=True):
        values = [
            Summary.Value(tag=f"{split}/{name}", simple_value=value)
            for split in ("train", "val")
            for name, value in epoch.get(split, {}).items()
            if value is not None
        ]
        seconds = record.seconds * step / steps[-1]
        writer.write(Event(step=step, wall_time=seconds, summary=Summary(value=values)).SerializeToString())
    writer.close()
