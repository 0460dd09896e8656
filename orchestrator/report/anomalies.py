"""Detects results which show that a seed, a setting or the name of the split had no effect."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.base.config_values import iter_leaves, lookup_key, to_canonical_json
from orchestrator.planning.jobs import Record


def find_seed_independent_metrics(runs: Sequence[Record], search_records: Sequence[Record]) -> set[str]:
    """Return the test metrics that are equal on every seed, provided that the learning curves are too.

    A model that is declared deterministic has none: its variance really is 0.
    """
    if len(runs) < 2 or not runs[0].uses_seed:
        return set()
    if any(run.curve != runs[0].curve for run in runs):
        # Replicated searches select different configurations, but each was trained on a search seed too.
        search_results = set(map(_serialize_result, search_records))
        is_repeated = all(_serialize_result(run) in search_results for run in runs)
        return set(runs[0].test or {}) if is_repeated else set()
    return {
        metric
        for metric, value in (runs[0].test or {}).items()
        if value is not None and all((run.test or {}).get(metric) == value for run in runs)
    }


def _serialize_result(record: Record) -> str:
    return to_canonical_json([record.trial.params, record.curve, record.validation])


def is_test_equal_to_validation(runs: Sequence[Record], objective: str) -> bool:
    """One distinct score proves nothing, since it may be the best possible score."""
    scores = {run.score for run in runs}
    return len(scores) > 1 and all((run.test or {}).get(objective) == run.score for run in runs)


def find_unread_keys(runs_by_cell: Mapping[str, Sequence[Record]]) -> dict[str, list[str]]:
    """Return the config keys that no training run has read, with the IDs of the cells that set each."""
    runs = [run for cell_runs in runs_by_cell.values() for run in cell_runs]
    return {
        key: list(dict.fromkeys(run.trial.cell for run in runs if key in run.unread_keys))
        for key in dict.fromkeys(key for run in runs for key in run.unread_keys)
        if all(key in run.unread_keys or not lookup_key(run.config, key) for run in runs)
    }


def iter_identical_cells(
    runs_by_cell: Mapping[str, Sequence[Record]], objective: str
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the IDs of cells with equal results on every seed, and the config keys in which they differ."""
    cells_by_result = defaultdict(list)
    for cell_id, runs in runs_by_cell.items():
        if runs:
            results = [(run.trial.seed, run.curve, _get_test_scores(run, objective)) for run in runs]
            cells_by_result[runs[0].trial.dataset, to_canonical_json(results)].append(cell_id)
    for cell_ids in cells_by_result.values():
        if len(cell_ids) > 1 and (keys := _list_differing_keys([runs_by_cell[item] for item in cell_ids])):
            yield cell_ids, keys


def _get_test_scores(run: Record, objective: str) -> object:
    """Other metrics are ignored where possible, since they may be durations."""
    return (run.test or {}).get(objective, run.test)


def _list_differing_keys(cell_runs: Sequence[Sequence[Record]]) -> list[str]:
    """Return the keys that differ between the cells on any seed. Each cell has runs of the same seeds."""
    keys: list[str] = []
    for runs in zip(*cell_runs, strict=True):
        configs = [
            {key: to_canonical_json(value) for key, value in iter_leaves(run.config or {})} for run in runs
        ]
        keys += [key for config in configs for key in config if len({item.get(key) for item in configs}) > 1]
    return list(dict.fromkeys(keys))
