"""The layout of a run directory, and access to its records and decisions."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from orchestrator.base.formatting import to_file_name
from orchestrator.planning.jobs import Record, Trial
from orchestrator.store import atomic
from orchestrator.store.damage import build_damage_error, report_damage

SCRIPT_DIRECTORY = "script"  # inside a trial directory; the value of a command's {folder} placeholder


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def state(self) -> Path:
        """Internal state, not intended for users."""
        return self.path / "state"

    @property
    def attempts(self) -> Path:
        return self.state / "attempts"

    @property
    def decisions(self) -> Path:
        return self.state / "decisions"

    @property
    def dynamic_imports(self) -> Path:
        """The source of each module that the task was first seen to import at run time."""
        return self.state / "met"

    @property
    def input_logs(self) -> Path:
        """For each unfinished training run, what it has read, written and imported."""
        return self.state / "input-logs"

    @property
    def prepare_log(self) -> Path:
        """The input log of the task's `prepare` hook."""
        return self.input_logs / "hooks" / "prepare.log"

    @property
    def observed_inputs(self) -> Path:
        """The fingerprints of what those logs have named."""
        return self.state / "observed.json"

    @property
    def input_lists(self) -> Path:
        return self.path / "inputs"

    @property
    def file_access_logs(self) -> Path:
        """For each training run of a script, its accesses to files outside its own directory."""
        return self.state / "file-access"

    @property
    def ray_logs(self) -> Path:
        """Written only if Ray fails."""
        return self.state / "ray-logs"

    @property
    def selections(self) -> Path:
        return self.state / "selections"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations"

    @property
    def charts(self) -> Path:
        """The charts of report.html, as PDF."""
        return self.path / "figures" / "report"

    @property
    def overview_figures(self) -> Path:
        """The task's figures that compare arms."""
        return self.path / "figures" / "overview"

    @property
    def replaced_files(self) -> Path:
        """The users' files whose paths were needed for generated files."""
        return self.path / "replaced"

    @property
    def archive(self) -> Path:
        """The training runs that a change or `--retrain` has replaced."""
        return self.path / "archive"

    def list_cell_directories(self, cell_id: str) -> list[Path]:
        """The records come last: if a move is interrupted before them, the cell still has its results."""
        parents = (
            "state/resume",
            "state/input-logs",
            "state/deferred",
            "state/checkpoints",
            "trials",
            "records",
        )
        return [self.path / parent / cell_id for parent in parents]

    def list_trial_paths(self, trial: Trial) -> list[Path]:
        """Return the existing files and directories of `trial`, with its record last."""
        paths = (
            self.get_resume_file(trial),
            self.get_checkpoint_file(trial),
            self.get_trial_directory(trial),
            self.get_record_file(trial),
        )
        return [path for path in paths if path.exists()]

    def get_generated_index(self, directory: Path) -> Path:
        return self.state / "generated" / directory.relative_to(self.path) / "index.json"

    def get_overview_directory(self, dataset: str) -> Path:
        return self.overview_figures / to_file_name(dataset) if dataset else self.overview_figures

    def get_unadapted_marker(self, cell_id: str) -> Path:
        """It exists if a script trained in this cell before config values were adapted to its parser."""
        return self.state / "unadapted" / cell_id

    def get_deferral_marker(self, trial: Trial) -> Path:
        """It exists if a command has left the trial without a result, because a fault persisted."""
        return self.state / "deferred" / trial.key

    def get_record_file(self, trial: Trial) -> Path:
        return self.path / "records" / f"{trial.key}.json"

    def get_trial_directory(self, trial: Trial) -> Path:
        return self.path / "trials" / trial.key

    def get_output_log(self, trial: Trial) -> Path:
        return self.get_trial_directory(trial) / "output.log"

    def get_epoch_log(self, trial: Trial) -> Path:
        return self.get_trial_directory(trial) / "epochs.jsonl"

    def get_figure_directory(self, trial: Trial) -> Path:
        return self.get_trial_directory(trial) / "figures"

    def get_resume_file(self, trial: Trial) -> Path:
        return self.state / "resume" / f"{trial.key}.pickle"

    def get_input_log(self, trial: Trial) -> Path:
        return self.input_logs / f"{trial.key}.log"

    def get_checkpoint_file(self, trial: Trial) -> Path:
        """Return the file with a final run's state at its best epoch."""
        return self.state / "checkpoints" / f"{trial.key}.pt"

    def validate_checkpoint_file(self, trial: Trial) -> None:
        """It is a ZIP archive, whose directory is at its end."""
        if (path := self.get_checkpoint_file(trial)).exists() and not is_zipfile(path):
            alternative = f"delete {self.get_record_file(trial)} to retrain the trial"
            raise build_damage_error(
                path, "the checkpoint is truncated, but best/ may have a copy", alternative
            )

    def read_records(self) -> list[Record]:
        return [_read_record(path) for path in sorted((self.path / "records").glob("*/*.json"))]

    def read_record(self, trial: Trial) -> Record | None:
        path = self.get_record_file(trial)
        return _read_record(path) if path.exists() else None

    def write_record(self, record: Record, staging_directory: Path | None = None) -> None:
        atomic.write_file(
            self.get_record_file(record.trial), record.model_dump_json(), staging_directory=staging_directory
        )
        self.get_deferral_marker(record.trial).unlink(missing_ok=True)
        if not _is_resumable(record):
            self.get_resume_file(record.trial).unlink(missing_ok=True)

    def remove_record(self, trial: Trial) -> None:
        self.get_resume_file(trial).unlink(missing_ok=True)
        self.get_record_file(trial).unlink()

    def list_resume_files(self) -> list[Path]:
        return list((self.state / "resume").glob("*/*.pickle"))

    def find_started_cells(self, records: list[Record]) -> set[str]:
        """Return the IDs of the cells with a record or a resume file, ignoring failed trials."""
        failed_files = {self.get_resume_file(record.trial) for record in records if record.status == "failed"}
        in_progress_cells = {
            path.parent.name for path in self.list_resume_files() if path not in failed_files
        }
        return in_progress_cells | {record.trial.cell for record in records if record.status != "failed"}

    def get_or_create_decision(
        self, name: str, create_value: Callable[[], Any], staging_directory: Path | None = None
    ) -> Any:
        path = self.decisions / f"{to_file_name(name)}.json"
        if not path.exists():
            atomic.create_file(
                path,
                json.dumps({"name": name, "value": create_value()}),
                staging_directory=staging_directory or self.state,
            )
        return _read_decision(path)["value"]

    def read_decisions(self) -> dict[str, Any]:
        entries = [_read_decision(path) for path in sorted(self.decisions.glob("*.json"))]
        return {entry["name"]: entry["value"] for entry in entries}

    def read_dynamic_imports(self) -> list[dict[str, str]]:
        """Return the path and the source of each module."""
        modules = []
        for file in self.dynamic_imports.glob("*.json"):
            with report_damage(file, "module snapshot", "delete it to use the module as it is now"):
                modules.append(json.loads(file.read_bytes()))
        return modules

    def move_to_replaced(self, path: Path) -> None:
        """Free `path` without deleting what a user may have stored there."""
        target = self.replaced_files / path.relative_to(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        candidates = chain([target], (target.with_stem(f"{target.stem}-{number}") for number in count(2)))
        path.rename(next(item for item in candidates if not item.exists(follow_symlinks=False)))

    def revoke_attempts(self) -> None:
        """Prevent the workers of an earlier driver from writing any record or checkpoint."""
        for attempt_directory in self.attempts.glob("*"):
            remove_attempt(attempt_directory)

    def remove_stale_files(self, records: list[Record], *, keep_failures: bool = True) -> None:
        """Remove obsolete resume files, and the temporary files of interrupted writes."""
        for record in records:
            if not _is_resumable(record) or (record.status == "failed" and not keep_failures):
                self.get_resume_file(record.trial).unlink(missing_ok=True)
        for directory in (self.path, self.state):
            for temporary_path in directory.glob(atomic.TEMPORARY_PATTERN):
                temporary_path.unlink(missing_ok=True)


def remove_attempt(attempt_directory: Path) -> None:
    # Unlike rmtree, the rename is atomic, even while a worker writes to the directory.
    revoked_directory = attempt_directory.with_suffix(".revoked")
    try:
        attempt_directory.rename(revoked_directory)
    except FileNotFoundError:
        return
    shutil.rmtree(revoked_directory, ignore_errors=True)


def _is_resumable(record: Record) -> bool:
    """Return whether the trial may resume: an untested final run, or a failure that can be retried."""
    if record.status == "failed":
        return record.traceback is not None  # a diverged trial has none, and would diverge again
    return record.is_test_pending


def _read_record(path: Path) -> Record:
    with report_damage(path, "record", "delete it to retrain the trial"):
        return Record.model_validate_json(path.read_bytes())


def _read_decision(path: Path) -> dict[str, Any]:
    with report_damage(path, "decision", "delete it, and later jobs choose the value again"):
        return json.loads(path.read_bytes())
