"""`check`: formats the plan of a study as text."""

from collections.abc import Iterator, Mapping

from orchestrator.base.config_values import format_value, iter_leaves
from orchestrator.base.formatting import (
    format_count,
    format_range,
    join_items,
    to_single_line,
    truncate_items,
)
from orchestrator.commands.progress.workload import count_remaining_work
from orchestrator.planning import seeds
from orchestrator.planning.plan import Plan
from orchestrator.planning.replicates import count_searches, describe_unused_replicates
from orchestrator.study.model import Cell, Study
from orchestrator.study.space import Parameter
from orchestrator.tasks.registry import get_adapter

MAX_LISTED_CELLS = 4
MAX_LISTED_CHOICES = 50


def format_plan(study: Study, data_notes: Mapping[str, list[Cell]], *, test: bool = True) -> str:
    """`test` is False if the task has no test split to evaluate."""
    lines = [
        f"{study.name}: task {get_adapter(study.task).label}; "
        f"{study.objective.mode} validation {study.objective.metric}",
        *(line for cell in study.cells for line in _format_cell(cell, study)),
        *(
            line
            for arm in study.published_arms
            for line in ("", arm.name, "  published results; not trained")
        ),
        *(line for note, cells in data_notes.items() for line in _format_data_note(note, cells, study)),
        "",
        *_format_totals(Plan(study, test=test)),
        *(f"Note: {note}" for note in describe_unused_replicates(study)),
    ]
    return "\n".join(map(to_single_line, lines))


def _format_cell(cell: Cell, study: Study) -> Iterator[str]:
    yield from ("", cell.label)
    if cell.reuse:
        yield f"  search: none; reuses the values tuned for '{cell.reuse}'"
    elif cell.trials:
        size = f" of {format_count(cell.space.size, 'configuration')}" if cell.space.size else ""
        grace = f" from epoch {cell.grace}" if cell.pruner != "none" and cell.grace < cell.epochs else ""
        parallel = f", parallel {cell.search.parallel}" if cell.is_adaptive else ""
        yield (
            f"  search: {format_count(cell.trials, 'trial')}{size}, sampler {cell.sampler}, pruner "
            f"{cell.pruner}{grace}{parallel}"
        )
        if cell.sampler == "tpe":
            yield f"    TPE guides {cell.guided_trials:,} of these trials; the others are sampled at random"
        if (search_count := count_searches(study, cell)) > 1:
            yield f"    {search_count:,} independent replicates of this search, each with its own final seeds"
    else:
        yield "  search: 0 trials; nothing to search"
    limits = {
        "epochs": cell.epochs,
        "patience": cell.patience,
        "timeout": cell.timeout,
        **cell.resources.model_dump(),
    }
    yield "  each training run: " + ", ".join(
        f"{name} {value if isinstance(value, str) else f'{value:g}'}"
        for name, value in limits.items()
        if value is not None
    )
    space = study.get_tuned_cell(cell).space
    pinned_values = dict(iter_leaves(cell.pinned))
    searched_keys = {
        parameter.key
        for parameter in space.parameters
        if not parameter.when and parameter.key not in pinned_values
    }
    config_lines = [
        f"    {key}: {format_value(value)}"
        for key, value in iter_leaves(cell.build_config({}))
        if key not in searched_keys
    ]
    yield from ["  config:", *config_lines] if config_lines else []
    space_lines = [
        f"    {parameter.key}: {_summarize_parameter(parameter)}" for parameter in cell.space.parameters
    ]
    yield from ["  space:", *space_lines] if space_lines else []


def _summarize_parameter(parameter: Parameter) -> str:
    if len(parameter.choices) <= MAX_LISTED_CHOICES:
        return parameter.description
    listed = parameter.replace_fields(choices=parameter.choices[:MAX_LISTED_CHOICES])
    return f"{listed.description} (the first of {len(parameter.choices):,})"


def _format_data_note(note: str, cells: list[Cell], study: Study) -> Iterator[str]:
    labels = "; ".join(truncate_items([cell.label for cell in cells], MAX_LISTED_CELLS))
    yield from ("", "Data" if len(cells) == len(study.cells) else f"Data of {labels}")
    yield from (f"  {line}" for line in note.splitlines())


def _format_totals(plan: Plan) -> Iterator[str]:
    study, works = plan.study, [count_remaining_work(cell_plan, plan) for cell_plan in plan.cells.values()]
    search_count, select_count, final_count, _ = map(sum, zip(*works, strict=True))
    yield (
        f"{format_count(search_count + select_count + final_count, 'training run')}: "
        f"{search_count:,} search, {select_count:,} select, {final_count:,} final"
    )
    final_seeds = format_range(seeds.get_final_seeds(study.seed, study.final.seeds))
    replicate_count = max(len(cell_plan.searches) for cell_plan in plan.cells.values()) or 1
    search_seeds = [str(seeds.get_search_seed(study.seed, replicate)) for replicate in range(replicate_count)]
    yield (
        f"Seeds: {join_items(search_seeds)} for the search{'es' * (replicate_count > 1)}; "
        f"{final_seeds} for the final runs"
    )
