"""Table captions: sentences that describe the experimental protocol and the data."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count, islice, takewhile

from orchestrator.base.formatting import format_count, format_range, join_items
from orchestrator.base.metrics import normalize_epoch
from orchestrator.planning.jobs import Record
from orchestrator.planning.plan import CellPlan
from orchestrator.planning.replicates import count_searches
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.software import describe_software
from orchestrator.store.manifest import Manifest
from orchestrator.study.model import TPE_STARTUP_TRIALS, Cell

PRUNER_SUFFIXES = {"median": ", median pruning", "halving": ", successive halving", "none": ""}
NO_SEARCH_LABEL = "nothing to search"


def describe_protocol(analysis: RunAnalysis, metrics: Sequence[str], *, test: bool) -> list[str]:
    study = analysis.study
    if test:
        is_replicated = any(count_searches(study, cell) > 1 for cell in study.cells)
        sources = "seeds and searches" if is_replicated else "seeds"
        summary = (
            "Test results: mean ± sample standard deviation over "
            f"{format_count(study.final.seeds, 'training seed')}, on one fixed test set; the standard "
            f"deviations and intervals cover only the variation between {sources}."
        )
    else:
        summary = (
            "Validation results of each selected configuration: mean ± sample standard deviation where "
            "it ran on several seeds. A score that was used for selection is optimistic."
        )
    return [
        summary,
        *describe_procedure(analysis),
        *analysis.manifest.captions,
        *describe_data(analysis.manifest),
        *_describe_metrics(analysis, metrics),
        *describe_software(analysis.manifest, analysis.records),
        *describe_reuse(analysis.records),
    ]


def describe_data(manifest: Manifest) -> list[str]:
    """Return a sentence for each result of the task's `describe_data` hook."""
    study, sentences = manifest.study, []
    for note, cell_ids in manifest.data_notes.items():
        cells = [study.cells_by_id[cell_id] for cell_id in cell_ids]
        subject = (
            "Data" if len(cells) == len(study.cells) else f"Data of {format_cell_names(cells, study.cells)}"
        )
        lines = takewhile(lambda line: line != "Details:", filter(None, map(str.strip, note.splitlines())))
        sentences.append(f"{subject}: {' '.join(line if line[-1] in '.:' else f'{line}.' for line in lines)}")
    return sentences


def describe_reuse(records: Sequence[Record]) -> list[str]:
    reused = [record.provenance for record in records if record.provenance and record.provenance.reused_from]
    if not reused:
        return []
    names = join_items(sorted({str(provenance.reused_from) for provenance in reused}))
    tested_count = max(provenance.earlier_tested_selections for provenance in reused)
    suffix = f", where {tested_count} selections had been tested" if tested_count > 1 else ""
    return [f"{format_count(len(reused), 'training run')} came from the run {names}{suffix}."]


def describe_procedure(analysis: RunAnalysis) -> list[str]:
    study = analysis.study
    max_evaluations = max((len(record.curve) for record in analysis.records), default=0)
    epochs_by_cell = _find_training_lengths(analysis)
    is_irregular = any(record.irregular_epochs for record in analysis.records)

    def describe_search(cell: Cell) -> str:
        can_prune = cell.epochs > 1 or max_evaluations > 1
        return _describe_search(analysis.plan.cells[cell.id], can_prune=can_prune)

    def describe_training(cell: Cell) -> str:
        patience = f" with patience {cell.patience}" if cell.patience else ""
        return f"up to {format_count(epochs_by_cell.get(cell.id, cell.epochs), 'epoch')}{patience}"

    has_search = any(cell.trials for cell in study.cells)
    selection_rule = (
        f"{'Configurations and epochs' if has_search else 'Epochs'} were selected by the "
        f"{'lowest' if study.objective.mode == 'min' else 'highest'} validation {study.objective.metric}"
    )
    if has_search and study.select:
        seed_count = format_count(study.select.seeds, "fresh seed")
        selection_rule += f", after retraining the top {study.select.top} on {seed_count}"
    return [
        f"Search: {_summarize_cells(study.cells, describe_search)}.",
        f"Training: {_summarize_cells(study.cells, describe_training)}.",
        *[f"A training run was evaluated up to {format_count(max_evaluations, 'time')}."] * is_irregular,
        f"{selection_rule}.",
    ]


def _find_training_lengths(analysis: RunAnalysis) -> dict[str, float]:
    """Return the longest training, by cell ID, where the task and not `epochs` has decided the length."""
    cells_by_limit, runs_by_cell = defaultdict(list), defaultdict(list)
    for cell in analysis.study.cells:
        if cell.has_fractional_epochs and (cell.is_epochs_default or not cell.patience):
            cells_by_limit[None if cell.is_epochs_default else cell.epochs].append(cell.id)
    for record in analysis.records:
        if record.status == "complete":
            runs_by_cell[record.trial.cell].append(record)
    lengths: dict[str, float] = {}
    for limit, cell_ids in cells_by_limit.items():
        runs = (run for cell_id in cell_ids for run in runs_by_cell[cell_id])
        if not (longest := max(runs, key=lambda run: run.trained_epochs, default=None)):
            continue
        previous, last = [0, *longest.curve_epochs][-2:]
        # Training may continue after the last evaluation, but for less than the interval between two.
        if limit is None or (longest.irregular_epochs and 2 * last - previous <= limit):
            lengths |= dict.fromkeys(cell_ids, normalize_epoch(float(f"{last:.4g}")))
    return lengths


def _describe_search(plan: CellPlan, *, can_prune: bool) -> str:
    cell, search_count = plan.cell, len(plan.searches)
    if cell.reuse:
        return f"reuses the values tuned for {cell.reuse}"
    if not cell.trials:
        return NO_SEARCH_LABEL
    guided_counts = sorted({_count_guided_trials(cell, search.strategy.records) for search in plan.searches})
    is_guided = cell.sampler == "tpe" and any(guided_counts)
    sampler = "TPE" if is_guided else "grid search" if cell.sampler == "grid" else "random search"
    if cell.sampler == "grid" and cell.trials != cell.space.size:
        sampler += f" over a subset of its {cell.space.size:,} points"
    is_count_known = is_guided and not cell.space.revisions  # a change of ranges may change the sampler
    searches = f"{search_count:,} independent searches" if search_count > 1 else "one search"
    return (
        f"{searches} of {format_count(cell.trials, 'trial')} per arm{' and dataset' if cell.dataset else ''} "
        f"({sampler}{PRUNER_SUFFIXES[cell.pruner] if can_prune else ''})"
        + (f", of which {format_range(guided_counts)} guided by earlier results" if is_count_known else "")
    )


def _count_guided_trials(cell: Cell, records: Mapping[int, Record]) -> int:
    """A failed trial is no result, so each one among the first delays TPE by a trial."""
    result_numbers = (
        number for number in count() if number not in records or records[number].score is not None
    )
    delay = next(islice(result_numbers, TPE_STARTUP_TRIALS - 1, None)) - (TPE_STARTUP_TRIALS - 1)
    return max(cell.guided_trials - delay, 0)


def _summarize_cells(cells: Sequence[Cell], describe_cell: Callable[[Cell], str]) -> str:
    """Return the most common description of `cells`, followed by each exception and its cell names."""
    groups = defaultdict(list)
    for cell in cells:
        groups[describe_cell(cell)].append(cell)
    most_common, *less_common = sorted(
        groups, key=lambda description: (description == NO_SEARCH_LABEL, -len(groups[description]))
    )
    exceptions = [
        f"{format_cell_names(groups[description], cells)}: {description}" for description in less_common
    ]
    if len(less_common) > 1 and 2 * len(groups[most_common]) < len(cells):  # a minority must be named too
        most_common = f"{format_cell_names(groups[most_common], cells)}: {most_common}"
    return "; ".join([most_common, *exceptions])


def format_cell_names(subset: Sequence[Cell], all_cells: Sequence[Cell]) -> str:
    """List `subset`, using the name of an arm or a dataset if `subset` contains all of its cells."""
    subset_ids = {cell.id for cell in subset}
    excluded_cells = [cell for cell in all_cells if cell.id not in subset_ids]
    partial_arms = {cell.arm for cell in excluded_cells}
    partial_datasets = {cell.dataset for cell in excluded_cells}
    names = [
        cell.arm
        if cell.arm not in partial_arms
        else cell.dataset
        if cell.dataset not in partial_datasets
        else cell.label
        for cell in subset
    ]
    return join_items(list(dict.fromkeys(names)))


def _describe_metrics(analysis: RunAnalysis, metrics: Sequence[str]) -> list[str]:
    descriptions = analysis.metric_descriptions
    return [
        f"{metric}: {descriptions[metric].rstrip('.')}." for metric in metrics if descriptions.get(metric)
    ]
