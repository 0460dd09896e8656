"""Parsing and validation of the `space` entries into the Space of each cell."""

import math
import re
from collections.abc import Hashable
from difflib import get_close_matches
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from typing import Any

from orchestrator.base.config_values import format_value, iter_leaves, list_enclosing_keys, lookup_key
from orchestrator.base.formatting import nearest_hint
from orchestrator.study import limits
from orchestrator.study.nodes import KeyPath, Node
from orchestrator.study.normalization import expand_dotted_keys
from orchestrator.study.schema import ParameterEntry
from orchestrator.study.space import Parameter, Space, to_match_key
from orchestrator.study.validation import parse_node

COMPARISON = re.compile(r"[<>!=]|not |[-+]?\.?\d")  # such as ">2", "not 0" or "1-4"
MIN_FLOAT_COUNT = 10 * limits.MAX_TRIALS  # so that a float range cannot run out of distinct values
MAX_COMPARED_STRINGS = 30  # the search for a misspelling takes quadratic time


def parse_parameter(key: str, node: Node) -> Parameter:
    path = ("space", key)
    if isinstance(node.value, list):
        node = node.replace_value({"choices": node})
    if not node.is_mapping:
        is_single_value = not isinstance(node.value, str) or re.fullmatch(r"[\w./-]*", node.value)
        hint = " Move a constant value under 'config'." if is_single_value else ""
        raise node.build_error(
            path,
            "expected a list of choices or a range such as {low: 1e-4, high: 1e-2, log: true}, "
            f"got {format_value(node.value)}.{hint}",
        )
    for field_name, child in node.entries.items():
        if field_name not in ParameterEntry.model_fields and isinstance(child.value, list | dict):
            hint = nearest_hint(field_name, ["choices", "when"])
            raise child.build_error(
                (*path, field_name),
                f"unknown key. {hint} Only if the task reads a key '{field_name}' nested in '{key}', use the "
                f"dotted path '{key}.{field_name}'.",
            )
    entry = parse_node(ParameterEntry, node, path)
    conditions = {
        parent_key: value if isinstance(value, list) else [value]
        for parent_key, value in iter_leaves(entry.when)
    }
    if entry.choices is None:
        return _parse_range(key, entry, node, conditions)
    if range_fields := sorted(entry.model_fields_set - {"choices", "when"}):
        raise node.build_error(
            path, f"'choices' and '{range_fields[0]}' are mutually exclusive. Specify choices or a range."
        )
    choices = parse_choices(node.entries["choices"], path)
    return Parameter(key=key, kind="choice", choices=choices, when=conditions)


def parse_choices(node: Node, path: KeyPath) -> list[Any]:
    """Return the values of the list `node`. Reject duplicates, with 1 and 1.0 considered equal."""
    if not 0 < len(node.value) <= limits.MAX_CHOICES:
        message = f"expected 1 to {limits.MAX_CHOICES:,} choices, got {len(node.value):,}."
        raise node.build_error(path, message)
    choices: dict[Hashable, Any] = {}
    for choice_node in node.value:
        choice = expand_dotted_keys(choice_node, path).to_python()
        if (match_key := to_match_key(choice)) in choices:
            raise choice_node.build_error(path, f"duplicate choice {format_value(choice)}.")
        choices[match_key] = choice
    return list(choices.values())


def _parse_range(key: str, entry: ParameterEntry, node: Node, conditions: dict[str, list[Any]]) -> Parameter:
    path = ("space", key)
    low, high, step = entry.low, entry.high, entry.step
    if low is None or high is None:
        raise node.build_error(path, "expected 'choices', or both 'low' and 'high'.")
    range_fields = {"low": low, "high": high} | ({} if step is None else {"step": step})
    for field_name, value in range_fields.items():
        if type(value) not in (int, float) or not abs(value) <= limits.MAX_RANGE_BOUND:
            message = (
                f"expected a number of magnitude at most {limits.MAX_RANGE_BOUND:g}, "
                f"got {format_value(value)}."
            )
            raise node.entries[field_name].build_error((*path, field_name), message)
    is_integer_range = all(type(value) is int for value in range_fields.values())
    if is_integer_range and (low, high, step) == (0, 1, None):
        raise node.build_error(
            path,
            "{low: 0, high: 1} is ambiguous. Use {low: 0.0, high: 1.0} for floats, or the list [0, 1].",
        )
    if low > high:
        raise node.build_error(path, f"expected low <= high, got low={low} and high={high}.")
    if not is_integer_range and low < high < low + MIN_FLOAT_COUNT * math.ulp(high):
        raise node.build_error(path, f"low={low} and high={high} are too close to sample between them.")
    if entry.log and low <= 0:
        raise node.build_error(path, f"a log scale requires low > 0, got {low}.")
    if step is not None and entry.log:
        raise node.build_error(path, "'step' and 'log' are mutually exclusive. List the values as choices.")
    if step is not None and not (step > 0 and (high - low) / step <= limits.MAX_RANGE_BOUND):
        raise node.build_error(
            path, f"step must be positive and produce at most {limits.MAX_RANGE_BOUND:g} values, got {step}."
        )
    if is_integer_range:
        return Parameter(
            key=key, kind="integer", low=low, high=high, step=step, log=entry.log, when=conditions
        )
    return Parameter(
        key=key, kind="float", low=float(low), high=float(high), step=step, log=entry.log, when=conditions
    )


class SpaceReader:
    """Build the Space of each cell, and collect the conditions to detect those invalid in every cell."""

    def __init__(self) -> None:
        # Keyed by id(node): cells share the nodes of their inherited entries.
        self._parameter_cache: dict[int, tuple[Node, Parameter]] = {}
        self._condition_nodes: dict[tuple[str, str], Node] = {}  # keyed by (parameter key, parent key)
        # The values that each parent key takes in any cell, by id(list), since cells share their choices.
        self._parent_values: dict[str, dict[int, list[Any]]] = {}
        self._step_count = 0
        self._defined_keys: set[str] = set()
        self._configs: list[dict[Any, Any]] = []
        self._searched_keys: set[str] = set()

    def read_space(self, entries: dict[str, Node], config: dict[Any, Any]) -> Space:
        if len(entries) > limits.MAX_SPACE_KEYS:
            message = f"{len(entries):,} keys exceed the limit of {limits.MAX_SPACE_KEYS}."
            raise next(iter(entries.values())).build_error(("space",), message)
        declared_parameters = {key: self._get_parameter(key, node) for key, node in entries.items()}
        self._defined_keys.update(declared_parameters)
        self._configs.append(config)
        reachable_parameters: dict[str, Parameter] = {}
        for key in _sort_topologically(declared_parameters, entries):
            conditions = self._resolve_conditions(
                declared_parameters[key], entries[key], declared_parameters, reachable_parameters, config
            )
            if conditions is not None:
                parameter = declared_parameters[key]
                reachable_parameters[key] = (
                    parameter.replace_fields(when=conditions) if parameter.when else parameter
                )
        self._searched_keys.update(reachable_parameters)
        space = Space(parameters=tuple(reachable_parameters.values()))
        if conditional_keys := [key for key, parameter in reachable_parameters.items() if parameter.when]:
            space.count_points(
                partial(self._count_steps, conditional_keys[-1], entries[conditional_keys[-1]])
            )
        return space

    def _count_steps(self, key: str, node: Node, step_count: int) -> None:
        self._step_count += step_count
        if self._step_count > limits.MAX_CONDITION_COMBINATIONS:
            raise node.build_error(
                ("space", key),
                f"the combinations of linked 'when' conditions in all cells exceed the limit of "
                f"{limits.MAX_CONDITION_COMBINATIONS:,}.",
            )

    def _get_parameter(self, key: str, node: Node) -> Parameter:
        if id(node) not in self._parameter_cache:
            self._parameter_cache[id(node)] = (node, parse_parameter(key, node))
        return self._parameter_cache[id(node)][1]

    def _resolve_conditions(
        self,
        parameter: Parameter,
        node: Node,
        declared_parameters: dict[str, Parameter],
        reachable_parameters: dict[str, Parameter],
        config: dict[Any, Any],
    ) -> dict[str, list[Any]] | None:
        """Evaluate the conditions on keys that are constant in `config`, and return the remaining ones.

        Return None if `parameter` can never be active in this cell.
        """
        path = ("space", parameter.key, "when")
        remaining_conditions, is_reachable = {}, True
        for parent_key, allowed_values in parameter.when.items():
            self._condition_nodes[parameter.key, parent_key] = node
            parent_values = self._parent_values.setdefault(parent_key, {})
            if parent := declared_parameters.get(parent_key):
                if parent.size is None:
                    raise node.build_error(
                        path,
                        f"'{parent_key}' is a continuous range, so a sampled value never matches exactly. "
                        "Define it with 'choices'.",
                    )
                examples = parent.iter_examples()
                parent_values[id(examples)] = examples
                remaining_conditions[parent_key] = parent.filter_values(allowed_values)
                is_reachable = (
                    is_reachable
                    and parent_key in reachable_parameters
                    and bool(remaining_conditions[parent_key])
                )
                continue
            enclosing_key = next(
                (key for key in list_enclosing_keys(parent_key) if key in declared_parameters), None
            )
            if enclosing_key:
                raise node.build_error(
                    path,
                    f"'{parent_key}' is nested in the searched key '{enclosing_key}'. "
                    f"Use a condition on '{enclosing_key}' and its choices.",
                )
            config_values = lookup_key(config, parent_key)
            parent_values[id(config_values)] = config_values
            is_reachable = is_reachable and any(
                to_match_key(value) in parameter.match_keys[parent_key] for value in config_values
            )
        return remaining_conditions if is_reachable else None

    def validate_conditions(self) -> list[str]:
        """Reject misspelled conditions, and return a note for each key that no cell searches.

        Call this after `read_space` has been called for every cell.
        """
        notes = {}
        values_by_key = {
            key: list(islice(chain.from_iterable(values.values()), limits.MAX_CHOICES))
            for key, values in self._parent_values.items()
        }
        strings_by_key = {
            key: dict.fromkeys(value for value in values if isinstance(value, str))
            for key, values in values_by_key.items()
        }
        for (key, parent_key), node in self._condition_nodes.items():
            path, parent_values = ("space", key, "when", parent_key), values_by_key[parent_key]
            if not parent_values:
                config_keys = {key for config in self._configs for key, _ in iter_leaves(config)}
                hint = nearest_hint(parent_key, sorted(self._defined_keys | config_keys))
                raise node.find_nearest(path[2:]).build_error(
                    path, f"not a key of 'config' or 'space'. {hint}"
                )
            strings = strings_by_key[parent_key]
            unknown_strings = [
                value
                for value in self._get_parameter(key, node).when[parent_key]
                if isinstance(value, str) and value not in strings
            ]
            if not strings and (comparison := next(filter(COMPARISON.match, unknown_strings), None)):
                message = (
                    f"'{parent_key}' never equals the string '{comparison}'. List the values, as in [3, 4]."
                )
                raise node.build_error(path, message)
            if key in self._searched_keys:
                continue
            for value in unknown_strings[:MAX_COMPARED_STRINGS]:
                if matches := get_close_matches(value, islice(strings, MAX_COMPARED_STRINGS), cutoff=0.8):
                    message = f"'{parent_key}' never equals '{value}'. Did you mean '{matches[0]}'?"
                    raise node.build_error(path, message)
            notes[key] = (
                f"{node.location}: space.{key} is not searched in any arm, because its 'when' condition "
                "is never true."
            )
        return list(notes.values())


def _sort_topologically(parameters: dict[str, Parameter], entries: dict[str, Node]) -> list[str]:
    """Return the keys in declaration order, except that each parent key precedes its dependents."""
    if not any(parameter.when for parameter in parameters.values()):
        return list(parameters)
    parent_keys = {
        key: [parent_key for parent_key in parameter.when if parent_key in parameters]
        for key, parameter in parameters.items()
    }
    try:
        TopologicalSorter(parent_keys).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise entries[cycle[0]].build_error(
            ("space", cycle[0]), f"circular 'when' conditions: {' -> '.join(cycle)}."
        ) from None
    sorted_keys: dict[str, None] = {}

    def visit_key(key: str) -> None:
        if key not in sorted_keys:
            for parent_key in parent_keys[key]:
                visit_key(parent_key)
            sorted_keys[key] = None

    for key in parameters:
        visit_key(key)
    return list(sorted_keys)
