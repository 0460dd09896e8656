"""`run --cache-from`: takes a job's result from another run that has trained exactly the same thing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import truncate_items
from orchestrator.planning.jobs import Record, Trial
from orchestrator.provenance import diff
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.provenance.libraries import diff_libraries
from orchestrator.provenance.runtime.library_versions import PYTHON, PYTHON_VERSION
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store import atomic
from orchestrator.store.attempt import JobRequest
from orchestrator.store.manifest import Manifest, read_manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.store.selection_log import mark_tested
from orchestrator.study.model import Study
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter

MAX_LISTED_DIFFERENCES = 5
RESOURCE_DECISIONS = ("gpu", "device")  # a job's identity covers these


@dataclass
class CacheSource:
    run_directory: RunDirectory
    tracker: InputTracker
    records: dict[str, Record]  # by identity
    is_adopted: bool = False

    @cached_property
    def analysis(self) -> RunAnalysis:
        return RunAnalysis.from_directory(self.run_directory)


def open_cache_sources(
    paths: Sequence[Path],
    run_path: Path,
    study: Study,
    inspection: TaskInspection,
    warn: Callable[[str], None],
) -> list[CacheSource]:
    """Return the runs among `paths` whose code, data and libraries equal the current ones."""
    sources = []
    for path in dict.fromkeys(path.expanduser().resolve() for path in paths):
        if path == run_path:
            raise InputError(f"--cache-from {path}: this is the run's own directory, which resumes anyway.")
        manifest = read_manifest(run_directory := RunDirectory(path))
        roots = list(manifest.data)
        declared_roots = [root for root in inspection.data.declared if root in roots]
        data_paths = replace(inspection.data, declared=declared_roots, inferred=roots)
        tracker = InputTracker(run_directory, manifest, data_paths, inspection.code)
        data_changes, library_changes = tracker.detect_changes()
        differences = _diff_task(run_directory, manifest, study, inspection) + data_changes + library_changes
        differences += [f"data: {name} has moved" for name in tracker.observed.files.moved]
        records = {} if differences else _index_records(run_directory, manifest, inspection, warn)
        if differences:
            reasons = "; ".join(truncate_items(differences, MAX_LISTED_DIFFERENCES))
            warn(f"Nothing is reused from {path}: {reasons}.")
        sources.append(CacheSource(run_directory, tracker, records))
    return sources


def _diff_task(
    run_directory: RunDirectory, manifest: Manifest, study: Study, inspection: TaskInspection
) -> list[str]:
    old, new, metric = get_adapter(manifest.study.task), get_adapter(study.task), study.objective.metric
    if old.get_training_settings(metric) != new.get_training_settings(metric):
        return ["its `task` differs"]
    return [
        *diff.diff_test_settings(old.get_test_settings(), new.get_test_settings()),
        *diff.diff_code(manifest, inspection.code, inspection.code.compute_fingerprints()),
        *diff.diff_dynamic_imports(run_directory),
    ]


def _index_records(
    run_directory: RunDirectory, manifest: Manifest, inspection: TaskInspection, warn: Callable[[str], None]
) -> dict[str, Record]:
    records, reasons = {}, set()
    for record in run_directory.read_records():
        if record.status == "failed" or record.is_test_pending:
            continue
        if not (provenance := record.provenance):
            reasons.add("have no recorded provenance")
        elif provenance.revision != len(manifest.accepted_changes):
            reasons.add("started before its last accepted change")
        elif inspection.code.uses_this_interpreter and PYTHON_VERSION not in provenance.versions.get(
            PYTHON, []
        ):
            reasons.add(f"did not run on Python {PYTHON_VERSION}")
        else:
            records[provenance.identity] = record
    for reason in sorted(reasons):
        warn(f"The training runs of {run_directory.path} that {reason} are not reused.")
    return records


class ResultCache:
    def __init__(
        self,
        sources: list[CacheSource],
        run_directory: RunDirectory,
        tracker: InputTracker,
        warn: Callable[[str], None],
    ) -> None:
        self._sources, self._run_directory, self._tracker, self._warn = sources, run_directory, tracker, warn
        self.reused_count = 0

    def reuse_result(self, request: JobRequest) -> Record | None:
        """Store and return the job's record, with its files, if a source has one."""
        job = request.job
        if job.trial.phase == "final" and job.selection_index is None:
            return None  # it would reveal a test score
        for source in self._sources:
            record = source.records.get(request.identity)
            if record and (not job.timeout or record.seconds <= job.timeout) and self._adopt_inputs(source):
                return self._copy_result(source, record, request)
        return None

    def _adopt_inputs(self, source: CacheSource) -> bool:
        """Make this run depend on everything that `source` does. Return False if the two disagree."""
        if source.is_adopted:
            return True
        run_directory, tracker = self._run_directory, self._tracker
        own_decisions, decisions = run_directory.read_decisions(), source.run_directory.read_decisions()
        decisions = {name: value for name, value in decisions.items() if name not in RESOURCE_DECISIONS}
        differences = diff_libraries(source.tracker.observed.libraries, tracker.observed.libraries) + [
            f"it has decided on another {name}"
            for name, value in decisions.items()
            if own_decisions.get(name, value) != value
        ]
        if differences:
            self._warn(f"Nothing is reused from {source.run_directory.path}: {'; '.join(differences)}.")
            source.records = {}
            return False
        for name, value in decisions.items():
            run_directory.get_or_create_decision(name, lambda value=value: value)  # type: ignore[misc]
        for file in source.run_directory.dynamic_imports.glob("*.json"):
            atomic.create_file(
                run_directory.dynamic_imports / file.name,
                file.read_bytes(),
                staging_directory=run_directory.state,
            )
        tracker.merge(source.tracker)
        tracker.save()
        source.is_adopted = True
        return True

    def _copy_result(self, cache_source: CacheSource, record: Record, request: JobRequest) -> Record:
        source, analysis = cache_source.run_directory, cache_source.analysis
        target, trial, provenance = self._run_directory, request.job.trial, record.provenance
        assert provenance is not None
        source.validate_checkpoint_file(record.trial)
        paths = list(
            zip(_list_result_paths(source, record.trial), _list_result_paths(target, trial), strict=True)
        )
        if provenance.input_list and not (target.path / provenance.input_list).exists():
            paths.append((source.path / provenance.input_list, target.path / provenance.input_list))
        for source_path, target_path in paths:
            if target_path.exists():  # from an interrupted attempt
                target.move_to_replaced(target_path)
            if source_path.exists():
                target_path.parent.mkdir(parents=True, exist_ok=True)
                source_path.copy(target_path, follow_symlinks=False, preserve_metadata=True)
        earlier_count = provenance.earlier_tested_selections
        provenance = provenance.replace_fields(
            revision=request.revision,
            reused_from=source.path.name,
            earlier_tested_selections=max(analysis.tested_selection_count, earlier_count),
            earlier_sample_sizes=analysis.tested_sample_sizes if record.test is not None else [],
        )
        if request.job.selection_index is not None:
            mark_tested(target, request.job.selection_index, target.state)
        target.write_record(reused := record.replace_fields(trial=trial, provenance=provenance))
        self.reused_count += 1
        return reused


def _list_result_paths(run_directory: RunDirectory, trial: Trial) -> list[Path]:
    return [
        run_directory.get_trial_directory(trial),
        run_directory.get_checkpoint_file(trial),
        run_directory.get_generated_index(run_directory.get_figure_directory(trial)),
    ]
