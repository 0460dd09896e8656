"""What is known about a task before any training, and the configs with which it is validated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from orchestrator.base.config_values import lookup_key, to_canonical_json
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.data_fingerprint import DataPaths
from orchestrator.study import limits
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.model import Cell, Study
from orchestrator.study.space import Parameter, Space

CellConfigs = Iterator[tuple[Cell, dict[str, Any]]]


@dataclass(frozen=True)
class TaskInspection:
    code: TaskCode
    data: DataPaths
    data_files: dict[str, list[str]] = field(default_factory=dict)  # from the `data_files` hook, by cell id
    metrics: dict[str, str] = field(default_factory=dict)  # from the `describe_metrics` hook
    data_notes: dict[str, list[Cell]] = field(default_factory=dict)  # from `describe_data`, with their cells
    unread_keys: dict[str, list[str]] = field(default_factory=dict)  # with the IDs of the cells that set each
    has_compare_hook: bool = False
    has_overview_hook: bool = False
    has_prepare_hook: bool = False
    has_test: bool = True
    captions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Examples(NamedTuple):
    """The first point of `space`, and one point for each further value that `list_values` returns."""

    cell: Cell
    space: Space
    list_values: Callable[[Parameter], list[Any]]
    values_per_config: int

    def count_configs(self) -> int:
        parameters = self.space.parameters
        return 1 + sum(max(len(self.list_values(item)) - (not item.when), 0) for item in parameters)


def iter_all_configs(loaded: LoadedStudy) -> CellConfigs:
    """Yield configs that cover every choice and both bounds of every range, in each cell."""
    return _iter_configs(_list_examples(loaded.study), loaded, limits.MAX_EXAMPLE_VALUES)


def iter_example_configs(loaded: LoadedStudy, max_values: int = limits.MAX_COMMAND_VALUES) -> CellConfigs:
    """Like `iter_all_configs`, but for a large study cover only every cell and every string."""
    examples = _list_examples(loaded.study)
    if _describe_excess(examples, limits.MAX_COMMAND_VALUES):
        examples = list(_reduce_examples(examples))
    return _iter_configs(examples, loaded, max_values)


def _list_examples(study: Study) -> list[_Examples]:
    examples = []
    choice_sizes: dict[int, int] = {}  # by the ID of a parameter, which cells share
    for cell in study.cells:
        space = study.get_tuned_cell(cell).space
        value_count = limits.VALUES_PER_CONFIG + _count_values(cell.config) + _count_values(cell.pinned)
        for parameter in space.parameters:
            if id(parameter) not in choice_sizes:
                choice_sizes[id(parameter)] = max(map(_count_values, parameter.choices), default=1)
            value_count += len(parameter.key.split(".")) + choice_sizes[id(parameter)]
        examples.append(_Examples(cell, space, Parameter.iter_examples, value_count))
    return examples


def _reduce_examples(examples: list[_Examples]) -> Iterator[_Examples]:
    """Of the cells that search the same keys with the same defaults, only the first covers its space."""
    signatures = set()
    for example in examples:
        cell, parameters = example.cell, example.space.parameters
        defaults = [[item.key, lookup_key(cell.config, item.key)] for item in parameters]
        signature = to_canonical_json([cell.pinned, defaults]), *(item.description for item in parameters)
        parent_keys = {key for parameter in parameters for key in parameter.when}
        if signature in signatures:
            yield example._replace(list_values=lambda _: [])
        else:
            yield example._replace(list_values=partial(_sample_numbers, parent_keys))
        signatures.add(signature)


def _sample_numbers(parent_keys: set[str], parameter: Parameter) -> list[Any]:
    """Return the values of `parameter`, without the numbers after its second value."""
    values = parameter.iter_examples()
    if parameter.key in parent_keys:
        return values
    return values[:2] + [value for value in values[2:] if type(value) not in (int, float)]


def _iter_configs(examples: list[_Examples], loaded: LoadedStudy, max_values: int) -> CellConfigs:
    if excess := _describe_excess(examples, max_values):
        raise loaded.root.find_nearest(["space"]).build_error(
            (),
            f"validating the task with every choice in every cell takes {excess}. Write a long list of "
            "numbers as a range, or split the study.",
        )
    for cell, space, list_values, _ in examples:
        for params in space.iter_examples(list_values):
            yield cell, cell.build_config(params)


def _describe_excess(examples: list[_Examples], max_values: int) -> str | None:
    counts = [example.count_configs() for example in examples]
    if sum(counts) > limits.MAX_EXAMPLE_CONFIGS:
        return f"{sum(counts):,} configs, which exceeds the limit of {limits.MAX_EXAMPLE_CONFIGS:,}"
    value_count = sum(count * item.values_per_config for count, item in zip(counts, examples, strict=True))
    if value_count > max_values:
        return f"configs with {value_count:,} values in total, which exceeds the limit of {max_values:,}"
    return None


def _count_values(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + sum(map(_count_values, value.values() if isinstance(value, dict) else value))
    return 1 + len(value) // limits.CHARACTERS_PER_VALUE if isinstance(value, str) else 1


def format_cell_suffix(cell: Cell, loaded: LoadedStudy) -> str:
    return f" (in '{cell.label}')" if len(loaded.study.cells) > 1 else ""
