"""selection.json, and the log of the selections that were evaluated on the test split."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import FrozenModel, compute_digest, encode_value
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.planning.replicates import count_searches
from orchestrator.planning.selection import compute_mean_score
from orchestrator.store import atomic
from orchestrator.store.damage import report_damage
from orchestrator.store.generated_files import write_top_level_files
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Study

SampleSize = tuple[int, int]  # `final.seeds`, and the highest number of searches in a cell, or else 1


class LogEntry(FrozenModel):
    digests: dict[str, str]  # of each selected configuration, by cell ID and, from 1 on, replicate
    sample_size: SampleSize | None = None  # format 1 stores the digests alone


def get_sample_size(study: Study) -> SampleSize:
    return study.final.seeds, max(1, *(count_searches(study, cell) for cell in study.cells))


def publish_selection(run_directory: RunDirectory, manifest: Manifest, plan: Plan) -> int:
    """Write every cell's selections to disk. Return the index of their log entry."""
    _, search_count = sample_size = get_sample_size(plan.study)
    content = {
        "objective": plan.study.objective.model_dump(),
        "selections": [
            selection
            for cell_plan in plan.cells.values()
            for selection in _serialize_selections(cell_plan, has_replicates=search_count > 1)
        ],
    }
    write_top_level_files(
        run_directory,
        {"selection.json": json.dumps(encode_value(content), indent=1, ensure_ascii=False) + "\n"},
    )
    digests = {
        f"{cell_id}/{replicate}" if replicate else cell_id: compute_digest(
            [manifest.cells[cell_id].origin, selected.params]
        )
        for cell_id, cell_plan in plan.cells.items()
        for replicate, selected in enumerate(cell_plan.selected_configs)
        if selected.params is not None
    }
    entry, entries = LogEntry(digests=digests, sample_size=sample_size), _read_entries(run_directory)
    last_index = max(entries, default=-1)
    for index, logged in entries.items():
        # An earlier entry that is untested is not reused, so that the indices are in the order of testing.
        if logged == entry and (index == last_index or _get_marker(run_directory, index).exists()):
            return index
    _write_entry(run_directory, last_index + 1, entry)
    return last_index + 1


def mark_tested(run_directory: RunDirectory, index: int, staging_directory: Path) -> None:
    if not (marker := _get_marker(run_directory, index)).exists():
        atomic.write_file(marker, b"", staging_directory=staging_directory)


def count_tested_selections(run_directory: RunDirectory) -> int:
    """Count the distinct tested selections. A changed config adds one; a new arm or search does not."""
    distinct_digests: list[dict[str, str]] = []
    for entry in _read_tested_entries(run_directory).values():
        if match := next((prior for prior in distinct_digests if _is_consistent(prior, entry.digests)), None):
            match.update(entry.digests)
        else:
            distinct_digests.append(entry.digests)
    return len(distinct_digests)


def read_tested_sample_sizes(
    run_directory: RunDirectory, manifest: Manifest, records: Iterable[Record]
) -> list[SampleSize]:
    """Return that of each tested entry, oldest first."""
    inferred_size = _infer_sample_size(manifest, records)
    return [entry.sample_size or inferred_size for entry in _read_tested_entries(run_directory).values()]


def has_added_searches(run_directory: RunDirectory) -> bool:
    """Unlike a sample size, this also shows one arm's count being raised to another arm's."""
    tested_keys: set[str] = set()
    for entry in _read_tested_entries(run_directory).values():
        if any(key.partition("/")[0] in tested_keys for key in entry.digests.keys() - tested_keys):
            return True
        tested_keys |= entry.digests.keys()
    return False


def store_missing_sample_sizes(
    run_directory: RunDirectory, manifest: Manifest, records: Iterable[Record]
) -> None:
    """Complete the entries of format 1, before a command extends the run that `manifest` describes."""
    sample_size = _infer_sample_size(manifest, records)
    for index, entry in _read_tested_entries(run_directory).items():
        if entry.sample_size is None:
            _write_entry(run_directory, index, entry.replace_fields(sample_size=sample_size))


def _infer_sample_size(manifest: Manifest, records: Iterable[Record]) -> SampleSize:
    """An interrupted run has tested fewer seeds than it had planned to."""
    tested_count = len({record.trial.seed for record in records if record.test is not None})
    planned_count = manifest.study.final.seeds
    return max(tested_count, planned_count if manifest.test else 0) or planned_count, 1


def _is_consistent(left: dict[str, str], right: dict[str, str]) -> bool:
    shared_keys = left.keys() & right.keys()
    return bool(shared_keys) and all(left[key] == right[key] for key in shared_keys)


def _get_marker(run_directory: RunDirectory, index: int) -> Path:
    return run_directory.selections / f"{index}.tested"


def _write_entry(run_directory: RunDirectory, index: int, entry: LogEntry) -> None:
    atomic.write_file(run_directory.selections / f"{index}.json", entry.model_dump_json())


def _read_entries(run_directory: RunDirectory) -> dict[int, LogEntry]:
    """The entry of a tested selection whose file was deleted is empty, so it matches no other."""
    entries = {int(path.stem): LogEntry(digests={}) for path in run_directory.selections.glob("*.tested")}
    for path in run_directory.selections.glob("*.json"):
        with report_damage(path, "selection", "delete it to count it as distinct from every other selection"):
            content = json.loads(path.read_bytes())
            is_format_1 = not isinstance(content.get("digests"), dict)
            entries[int(path.stem)] = LogEntry(digests=content) if is_format_1 else LogEntry(**content)
    return dict(sorted(entries.items()))


def _read_tested_entries(run_directory: RunDirectory) -> dict[int, LogEntry]:
    entries = _read_entries(run_directory)
    return {index: entry for index, entry in entries.items() if _get_marker(run_directory, index).exists()}


def _serialize_selections(plan: CellPlan, *, has_replicates: bool) -> Iterator[dict[str, Any]]:
    cell, is_searched = plan.cell, bool(plan.source.searches)
    for index, (selected, seeds) in enumerate(zip(plan.selected_configs, plan.seeds_by_config, strict=True)):
        yield {
            "arm": cell.arm,
            "dataset": cell.dataset,
            **({"replicate": index if is_searched else None, "final_seeds": seeds} if has_replicates else {}),
            "trial": selected.number if selected.params is not None and is_searched else None,
            "params": selected.params and cell.resolve_params(selected.params),
            "score": compute_mean_score(selected.validation_records),
            "reason": selected.reason,
            "candidates": selected.candidates,
            "config": None if selected.params is None else cell.build_config(selected.params),
        }
