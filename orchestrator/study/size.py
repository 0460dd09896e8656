"""The limits on the combined size of a study's cells, which the time to resolve and store it grows with."""

import math
from collections.abc import Iterable, Iterator

from orchestrator.study import limits
from orchestrator.study.nodes import Node
from orchestrator.study.space import Space


class StudySize:
    """Counts the values of all cells. Construction rejects a study that is too large to resolve."""

    def __init__(self, study: Node) -> None:
        vary, arms, datasets = (study.get_section(name) for name in ("vary", "arms", "datasets"))
        self._section = "vary" if vary else "arms" if arms else "datasets" if datasets else "space"
        self._node = study.find_nearest([self._section])
        self._check_limit(len(vary), limits.MAX_SPACE_KEYS, "keys")
        varied_count = math.prod(len(node.value) for node in vary.values()) if vary else 0
        arm_count, dataset_count = max(len(arms) + varied_count, 1), max(len(datasets), 1)
        self._check_limit(arm_count * dataset_count, limits.MAX_CELLS, "cells (arms × datasets)")
        _check_search_count([study, *arms.values()], arm_count * dataset_count)
        arm_layers = [layer for name in arms for layer in _iter_reuse_chain(arms, name)]
        varied_value_count = sum(
            (node.value_count + len(node.value) * _count_key(key)) * varied_count // len(node.value)
            for key, node in vary.items()
        )
        name_count = sum(map(_count_key, arms)) * dataset_count + sum(map(_count_key, datasets)) * arm_count
        self._value_count = 0
        self._add_values(
            _count_layer(study) * arm_count * dataset_count
            + sum(map(_count_layer, datasets.values())) * arm_count
            + (sum(map(_count_layer, arm_layers)) + varied_value_count) * dataset_count
            + sum(_count_layer(layer) for arm in arm_layers for layer in arm.get_section("datasets").values())
            + name_count
        )

    def add_merged_choices(self, space: Space, config: Node) -> None:
        """Count, for each choice of a key with nested keys, the values that it is merged or compared with."""
        for parameter in space.parameters:
            if parameter.has_mapping_choice:
                *parent_path, name = parameter.key.split(".")
                base = config.find_nearest(parent_path).entries.get(name)
                related_count = sum(
                    other.key.startswith(f"{parameter.key}.") or parameter.key in other.when
                    for other in space.parameters
                )
                self._add_values(len(parameter.choices) * ((base.value_count if base else 0) + related_count))

    def _add_values(self, value_count: int) -> None:
        self._value_count += value_count
        description = "values of 'config' and 'space', summed over the cells,"
        self._check_limit(self._value_count, limits.MAX_CELL_VALUES, description)

    def _check_limit(self, count: int, limit: int, description: str) -> None:
        if count > limit:
            message = f"{count:,} {description} exceed the limit of {limit:,}."
            raise self._node.build_error((self._section,), message)


def _check_search_count(layers: Iterable[Node], cell_count: int) -> None:
    for layer in layers:
        node = layer.get_section("search").get("replicates")
        if node and (count := cell_count * float(node.value or 1)) > limits.MAX_SEARCHES:
            message = (
                f"{count:,.0f} searches (cells × replicates) exceed the limit of {limits.MAX_SEARCHES:,}."
            )
            raise node.build_error(("search", "replicates"), message)
        _check_search_count(layer.get_section("datasets").values(), cell_count)


def _iter_reuse_chain(arms: dict[str, Node], name: str) -> Iterator[Node]:
    """Yield an arm and those that it reuses. A cycle or an unknown arm is reported later."""
    visited_names: set[str] = set()
    while name in arms and name not in visited_names and len(visited_names) <= limits.MAX_DEPTH:
        visited_names.add(name)
        yield arms[name]
        name = arms[name].entries["reuse"].value if "reuse" in arms[name].entries else ""


def _count_layer(layer: Node) -> int:
    config_count = layer.entries["config"].value_count if "config" in layer.entries else 0
    return config_count + sum(
        _count_entry(entry) + _count_key(key) for key, entry in layer.get_section("space").items()
    )


def _count_entry(entry: Node) -> int:
    """The cells share a parsed list of scalars, so it adds little to the cost of each."""
    if isinstance(entry.value, list) and entry.value_count == len(entry.value) + 1:
        return min(entry.value_count, limits.MAX_COUNTED_CHOICES)
    return entry.value_count


def _count_key(key: str) -> int:
    return 1 + key.count(".") + len(key) // limits.CHARACTERS_PER_VALUE
