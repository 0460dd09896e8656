"""Rejects the studies in which the value of a key and a key nested in it would replace each other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from orchestrator.base.config_values import (
    format_value,
    is_group_value,
    iter_leaves,
    list_enclosing_keys,
    lookup_key,
)
from orchestrator.study.model import Cell
from orchestrator.study.nodes import Node
from orchestrator.study.space import Parameter, to_match_key


def accepts_groups(study: Node) -> bool:
    """Return whether the task can receive both `optimizer: sgd` and `optimizer.lr`, as arguments."""
    task = {key: node.to_python() for key, node in study.get_section("task").items()}
    return bool(task) and (task.get("style") == "hydra" or "{config}" not in str(task.get("command")))


def validate_config(config_node: Node, has_groups: bool) -> None:
    if not has_groups:
        _reject_groups(config_node.to_python(), "config", config_node)


def validate_cell(cell: Cell, node: Node, study: Node, study_config: dict[str, Any]) -> None:
    """Reject a choice or a constant that a searched or pinned key nested in it would replace."""
    if not cell.has_groups:
        _reject_groups(cell.config, "config", Node(node.get_section("config"), node.location))
    entries = node.get_section("space")
    searched_keys = _index_nested_keys(cell.space.parameters_by_key)
    pinned_keys = _index_nested_keys(key for key, _ in iter_leaves(cell.pinned))
    for parameter in cell.space.parameters:
        if parameter.has_mapping_choice or parameter.key in searched_keys or parameter.key in pinned_keys:
            for choice in parameter.choices:
                _validate_choice(cell, parameter, choice, entries, searched_keys, pinned_keys)
        if not cell.has_groups and not parameter.when and parameter.key in study.get_section("space"):
            for key, value in _iter_ancestors(study_config, parameter.key):
                if is_group_value(value) and lookup_key(cell.config, key) == [value]:
                    message = _describe_conflict(key, value, parameter.key)
                    raise entries[parameter.key].build_error(("space", parameter.key), message)


def _index_nested_keys(keys: Iterable[str]) -> dict[str, list[str]]:
    """Return, for each dotted key, those of `keys` that are nested in it."""
    nested_keys: dict[str, list[str]] = {}
    for key in keys:
        for parent_key in list_enclosing_keys(key)[:-1]:
            nested_keys.setdefault(parent_key, []).append(key)
    return nested_keys


def _validate_choice(
    cell: Cell,
    parent: Parameter,
    choice: Any,
    entries: dict[str, Node],
    searched_keys: dict[str, list[str]],
    pinned_keys: dict[str, list[str]],
) -> None:
    if not cell.has_groups:
        _reject_groups(choice, f"space.{parent.key}", entries[parent.key])
    for key, value in iter_leaves(choice, parent.key):
        if value == {} or (cell.has_groups and is_group_value(value)):
            continue
        for child_key in searched_keys.get(key, ()):
            if _can_coincide(cell.space.parameters_by_key[child_key], parent, choice):
                alternative = f", or move it to a key such as {key}.name" if is_group_value(value) else ""
                message = (
                    f"would replace the choice {key}: {format_value(value)}. Add a 'when' condition on "
                    f"'{parent.key}' that excludes this choice{alternative}."
                )
                raise entries[child_key].build_error(("space", child_key), message)
        if key in pinned_keys and is_group_value(value):
            message = _describe_conflict(key, value, pinned_keys[key][0])
            raise entries[parent.key].build_error(("space", parent.key), message)


def validate_varied_values(values: Mapping[str, Any], config: dict[str, Any], vary: dict[str, Node]) -> None:
    """Reject a combination of `vary` whose `config` lacks one of the `values` that the arm's name states."""
    for key, value in values.items():
        ancestors = list(_iter_ancestors(config, key))
        is_disabled = any(item is None or item is False for _, item in ancestors)
        actual_values = lookup_key(config, key)
        if isinstance(value, dict) or is_disabled:
            continue
        if not actual_values or isinstance(actual_values[0], dict):
            other_key = next(
                name for name in values if name.startswith(f"{key}.") or key.startswith(f"{name}.")
            )
            message = (
                f"the value {format_value(value)} would be replaced by vary.{other_key}. Use keys that are "
                "not nested in each other, or list the combinations under 'arms'."
            )
            raise vary[key].build_error(("vary", key), message)


def validate_replaced_keys(study: Node, cells: Sequence[Cell]) -> None:
    """Reject a top-level key that has no effect, because every cell replaces its parent with a string."""
    config_node = Node(study.get_section("config"), study.location)
    # An explicit arm may replace a default in `config`.
    leaves = iter_leaves(config_node.to_python()) if study.get_section("vary") else ()
    # The keys of one mapping have the same ancestors, so one of them stands for all.
    keys = list({key.rpartition(".")[0]: ("config", key) for key, _ in leaves}.values())
    keys += [("space", key) for key in study.get_section("space")]
    configs = [cell.config for cell in cells if not cell.reuse]
    for section, key in keys:
        if all(
            any(isinstance(value, str) for _, value in _iter_ancestors(config, key)) for config in configs
        ) and not any(key in cell.space.parameters_by_key for cell in cells):
            parent_key, value = list(_iter_ancestors(configs[0], key))[-1]
            node = study.find_nearest([section, *(key.split(".") if section == "config" else [key])])
            raise node.build_error((section, key), _describe_conflict(parent_key, value, key))


def _reject_groups(value: Any, prefix: str, node: Node) -> None:
    """Reject a group in `value`, which is located at the dotted path `prefix` of the study."""
    if not isinstance(value, dict):
        return
    for key, item in value.items():
        if isinstance(key, str) and "." in key:
            parent_key = key.partition(".")[0]
            message = _describe_conflict(parent_key, lookup_key(value, parent_key)[0], key)
            raise node.find_nearest(key.split(".")).build_error((prefix, key), message)
        if isinstance(item, dict):
            _reject_groups(item, f"{prefix}.{key}", node.find_nearest([key]))


def _can_coincide(child: Parameter, parent: Parameter, choice: Any) -> bool:
    """Return whether the conditions allow `child` to be searched in a trial in which `parent` is `choice`."""
    conditions = parent.match_keys | {parent.key: {to_match_key(choice)}}
    return not any(
        match_keys.isdisjoint(conditions[key])
        for key, match_keys in child.match_keys.items()
        if key in conditions
    )


def _iter_ancestors(config: dict[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    """Yield the key and the value of each entry of `config` that `key` is nested in, the outermost first."""
    for name in list_enclosing_keys(key)[:-1]:
        if not (values := lookup_key(config, name)) and "." not in name:
            return
        yield from ((name, value) for value in values)


def _describe_conflict(parent_key: str, value: Any, key: str) -> str:
    return (
        f"the task receives a nested mapping, which cannot hold both {parent_key}: {format_value(value)} and "
        f"{key}. Remove one of them, or move the value to a key such as {parent_key}.name."
    )
