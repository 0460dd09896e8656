"""Deduplication of choices that differ in the file but produce the same config in a cell."""

from collections.abc import Hashable
from typing import Any

from orchestrator.base.config_values import (
    Config,
    is_within_key,
    lookup_key,
    merge_values,
    nest_value,
    to_canonical_json,
)
from orchestrator.study.space import Parameter, Space, to_match_key


def deduplicate_choices(space: Space, config: Config, pinned: Config, has_groups: bool) -> Space:
    """Keep only the first of each set of equivalent choices, so that no config is trained twice."""
    if not any(parameter.has_mapping_choice for parameter in space.parameters):
        return space
    parameters: dict[str, Parameter] = {}
    for parameter in space.parameters:
        conditions = {
            key: [value for value in allowed_values if parameters[key].find_index(value) is not None]
            for key, allowed_values in parameter.when.items()
        }
        choices = _list_unique_choices(parameter, space, config, pinned, has_groups)
        is_unchanged = (len(choices), conditions) == (len(parameter.choices), parameter.when)
        parameters[parameter.key] = (
            parameter if is_unchanged else parameter.replace_fields(choices=choices, when=conditions)
        )
    return Space(parameters=tuple(parameters.values()))


def _list_unique_choices(
    parameter: Parameter, space: Space, config: Config, pinned: Config, has_groups: bool
) -> list[Any]:
    if not parameter.has_mapping_choice:
        return parameter.choices
    key = parameter.key
    siblings = [
        sibling
        for sibling in space.parameters
        if sibling is not parameter and (sibling.key.startswith(key) or key.startswith(sibling.key))
    ]
    # The base value that a choice merges into is constant, unless a parent key is also searched.
    has_searched_parent = any(is_within_key(key, sibling.key) for sibling in siblings)
    base_values = [] if has_searched_parent else lookup_key(config, key)
    searched_key_masks = [
        nest_value(sibling.key.removeprefix(f"{key}."), None)
        for sibling in siblings
        if is_within_key(sibling.key, key) and not sibling.when and not sibling.has_mapping_choice
    ]
    overrides = [*searched_key_masks, *lookup_key(pinned, key)]
    conditions = [dependent.match_keys[key] for dependent in space.parameters if key in dependent.when]
    unique_choices: dict[Hashable, Any] = {}
    for choice in parameter.choices:
        merged_value = merge_values(*base_values, choice, *overrides, has_groups=has_groups)
        match_key = to_match_key(choice)
        condition_results = tuple(match_key in match_keys for match_keys in conditions)
        unique_choices.setdefault((to_canonical_json(merged_value), condition_results), choice)
    return list(unique_choices.values())
