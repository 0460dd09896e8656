"""Cell resolution. In increasing precedence, the layers are: study, dataset, arm, the arm's dataset entry."""

from dataclasses import dataclass
from typing import Any

from orchestrator.base.config_values import (
    is_group_value,
    iter_leaves,
    list_enclosing_keys,
    merge_values,
    nest_value,
)
from orchestrator.base.formatting import nearest_hint
from orchestrator.study import limits
from orchestrator.study.duplicate_choices import deduplicate_choices
from orchestrator.study.grid import iter_grid
from orchestrator.study.groups import (
    accepts_groups,
    validate_cell,
    validate_config,
    validate_replaced_keys,
    validate_varied_values,
)
from orchestrator.study.merge import LIST_INDEX_MESSAGE, merge_nodes
from orchestrator.study.model import Cell
from orchestrator.study.nodes import Node, build_node, nest_node
from orchestrator.study.schema import Budget, Layer
from orchestrator.study.size import StudySize
from orchestrator.study.space import Space
from orchestrator.study.space_reader import SpaceReader, parse_choices
from orchestrator.study.validation import parse_node


@dataclass(frozen=True)
class ResolvedCell:
    cell: Cell
    node: Node  # the merged layers, with the source location of each value


def resolve_cells(study: Node) -> tuple[list[ResolvedCell], list[str]]:
    """Return every cell in table order, and a note for each `space` entry that has no effect."""
    datasets = study.get_section("datasets") or {"": Node({}, study.location)}
    size = StudySize(study)
    arms = _expand_arms(study)
    resolver = _CellResolver(study, arms, datasets, size)
    resolved_cells = [resolver.resolve_cell(arm, dataset) for arm in arms for dataset in datasets]
    if not resolver.has_groups and len(arms) > 1:
        validate_replaced_keys(study, [resolved_cell.cell for resolved_cell in resolved_cells])
    return resolved_cells, resolver.space_reader.validate_conditions()


def parse_varied_values(study: Node) -> dict[str, list[Any]]:
    return {key: parse_choices(node, ("vary", key)) for key, node in study.get_section("vary").items()}


def _expand_arms(study: Node) -> dict[str, Node]:
    """Return the arms that `vary` generates, followed by the entries of `arms`."""
    vary, explicit_arms = study.get_section("vary"), study.get_section("arms")
    arms: dict[str, Node] = {}
    has_groups = accepts_groups(study)
    for name, values in iter_grid(parse_varied_values(study)):
        arm = Node({}, study.entries["vary"].location)
        for key, value in values.items():
            value_node = build_node(value, vary[key].location)
            arm = merge_nodes(arm, nest_node(["config", *key.split(".")], value_node), has_groups=has_groups)
        validate_varied_values(values, _get_config_node(arm).to_python(), vary)
        _add_arm(arms, name, arm)
    for name, node in explicit_arms.items():
        _add_arm(arms, name, node)
    return arms or {"default": Node({}, study.location)}


def _add_arm(arms: dict[str, Node], name: str, node: Node) -> None:
    if name in arms:
        raise node.build_error(("arms", name), "duplicate arm name: 'vary' already generates this arm.")
    arms[name] = node


class _CellResolver:
    def __init__(
        self, study: Node, arms: dict[str, Node], datasets: dict[str, Node], size: StudySize
    ) -> None:
        self.study, self.arms, self.datasets, self.size = study, arms, datasets, size
        self.study_layer = merge_nodes(None, _filter_layer_keys(study))
        self.study_config = _get_config_node(study).to_python()
        self.has_groups = accepts_groups(study)
        self.space_reader = SpaceReader()
        self.cache: dict[tuple[str, str], ResolvedCell] = {}
        layers = [study, *datasets.values(), *arms.values()]
        self.declared_space_keys = dict.fromkeys(
            key for layer in layers for key, node in layer.get_section("space").items() if node.value
        )
        for name, arm in arms.items():
            for dataset, node in arm.get_section("datasets").items():
                if dataset not in study.get_section("datasets") and node.value is not None:
                    hint = nearest_hint(dataset, study.get_section("datasets"))
                    raise node.build_error(("arms", name, "datasets", dataset), f"unknown dataset. {hint}")

    def resolve_cell(self, arm: str, dataset: str, reuse_chain: tuple[str, ...] = ()) -> ResolvedCell:
        if (arm, dataset) not in self.cache:
            arm_node = self.arms[arm]
            layers = [arm_node, arm_node.get_section("datasets").get(dataset, Node({}, arm_node.location))]
            reuse_node = arm_node.entries.get("reuse")
            if reuse_node and reuse_node.value is not None:
                self._validate_reuse(arm, reuse_node, reuse_chain)
                source = self.resolve_cell(reuse_node.value, dataset, (*reuse_chain, arm))
                resolved_cell = _build_reuse_cell(arm, source, layers)
            else:
                resolved_cell = self._build_tuned_cell(arm, dataset, [self.datasets[dataset], *layers])
            self.cache[arm, dataset] = resolved_cell
        return self.cache[arm, dataset]

    def _validate_reuse(self, arm: str, reuse_node: Node, reuse_chain: tuple[str, ...]) -> None:
        path, source_arm = ("arms", arm, "reuse"), reuse_node.value
        if source_arm not in self.arms:
            hint = nearest_hint(source_arm, self.arms)
            raise reuse_node.build_error(path, f"unknown arm '{source_arm}'. {hint}")
        if source_arm in (*reuse_chain, arm):
            cycle = " -> ".join([*reuse_chain, arm, source_arm])
            raise reuse_node.build_error(path, f"circular reuse: {cycle}.")
        if len(reuse_chain) >= limits.MAX_DEPTH:
            message = f"the reuse chain exceeds the limit of {limits.MAX_DEPTH} arms."
            raise reuse_node.build_error(path, message)

    def _build_tuned_cell(self, arm: str, dataset: str, layers: list[Node]) -> ResolvedCell:
        node = self.study_layer
        pinned_leaves: dict[str, Any] = {}
        for layer in filter(lambda layer: layer.entries, layers):
            layer_space_keys = self._list_space_keys(layer)
            node = merge_nodes(node, _filter_layer_keys(layer), has_groups=self.has_groups)
            pinned_leaves = {
                pinned_key: value
                for pinned_key, value in pinned_leaves.items()
                if layer_space_keys.isdisjoint(list_enclosing_keys(pinned_key))
            }
            # Merging an empty mapping changes no value, so it pins no key.
            leaves = {
                key: value for key, value in iter_leaves(_get_config_node(layer).to_python()) if value != {}
            }
            pinned_leaves |= leaves
            space_entries = {}
            for key, entry in node.get_section("space").items():
                if not self._is_pinned(key, leaves):
                    space_entries[key] = entry
                elif key in layer_space_keys:
                    message = "set in both 'config' and 'space' of the same arm or dataset."
                    raise entry.build_error(("space", key), message)
            node = node.replace_value(node.entries | {"space": Node(space_entries, node.location)})
        config_node = _get_config_node(node)
        config = config_node.to_python()
        for key, entry in node.get_section("space").items():
            segments = key.split(".")
            is_in_list = isinstance(config_node.find_nearest(segments[:-1]).value, list)
            if is_in_list and (not self.has_groups or any(map(str.isdigit, segments))):
                raise entry.build_error(("space", key), LIST_INDEX_MESSAGE)
        space = self.space_reader.read_space(node.get_section("space"), config)
        # A choice may be a mapping. Keys that the arm pins inside that mapping take precedence over it.
        pinned_values = (
            nest_value(key, value)
            for key, value in pinned_leaves.items()
            if not space.parameters_by_key.keys().isdisjoint(list_enclosing_keys(key))
        )
        pinned = merge_values({}, *pinned_values, has_groups=self.has_groups)
        self.size.add_merged_choices(space, config_node)
        cell = Cell(
            arm=arm,
            dataset=dataset,
            config=config,
            space=space,
            pinned=pinned,
            reuse=None,
            has_groups=self.has_groups,
            has_fractional_epochs=self.study.entries["task"].is_mapping,
            **_parse_budget(node),
        )
        validate_cell(cell, node, self.study, self.study_config)
        cell = cell.replace_fields(space=deduplicate_choices(space, config, pinned, self.has_groups))
        _validate_grid(cell, node)
        return ResolvedCell(cell, node)

    def _is_pinned(self, key: str, leaves: dict[str, Any]) -> bool:
        """Return whether one of `leaves` replaces `key`. The value of a group keeps its nested keys."""
        return key in leaves or any(
            name in leaves and not (self.has_groups and is_group_value(leaves[name]))
            for name in list_enclosing_keys(key)[:-1]
        )

    def _list_space_keys(self, layer: Node) -> set[str]:
        """Return the keys that `layer` searches. Reject a null entry for a key that no layer searches."""
        for key, entry in layer.get_section("space").items():
            if entry.value is None and key not in self.declared_space_keys:
                hint = nearest_hint(key, self.declared_space_keys)
                raise entry.build_error(
                    ("space", key), f"null cannot remove a key that is not in the search space. {hint}"
                )
        return {key for key, entry in layer.get_section("space").items() if entry.value is not None}


def _build_reuse_cell(arm: str, source: ResolvedCell, layers: list[Node]) -> ResolvedCell:
    node, pinned, has_groups = source.node, source.cell.pinned, source.cell.has_groups
    for layer in layers:
        for key in ("space", "search"):
            if layer.get_section(key):
                message = f"not allowed in an arm that reuses '{source.cell.arm}', because it runs no search."
                raise layer.entries[key].build_error(("arms", arm, key), message)
        node = merge_nodes(node, _filter_layer_keys(layer), has_groups=has_groups)
        pinned = merge_values(pinned, _get_config_node(layer).to_python(), has_groups=has_groups)
    cell = Cell(
        arm=arm,
        dataset=source.cell.dataset,
        config=source.cell.config,
        space=Space(),
        pinned=pinned,
        reuse=source.cell.reuse or source.cell.arm,
        has_groups=has_groups,
        has_fractional_epochs=source.cell.has_fractional_epochs,
        **_parse_budget(node),
    )
    validate_config(_get_config_node(node), has_groups)
    return ResolvedCell(cell, node)


def _validate_grid(cell: Cell, node: Node) -> None:
    if cell.search.sampler != "grid":
        return
    point_count, sampler_node = cell.space.size, node.find_nearest(["search", "sampler"])
    if point_count is None:
        key = next(parameter.key for parameter in cell.space.parameters if parameter.size is None)
        message = f"grid requires a finite space, but '{key}' is a continuous range. Set 'step' or 'choices'."
        raise sampler_node.build_error(("search", "sampler"), message)
    if point_count > limits.MAX_GRID_POINTS:
        message = (
            f"{point_count:,} grid points exceed the limit of {limits.MAX_GRID_POINTS:,}. Use tpe or random."
        )
        raise sampler_node.build_error(("search", "sampler"), message)
    if point_count > cell.search.trials and "trials" not in cell.search.model_fields_set:
        message = (
            f"the grid of '{cell.label}' has {point_count:,} points, but search.trials defaults to "
            f"{cell.search.trials}. Set search.trials to {point_count} to train all of them."
        )
        raise sampler_node.build_error(("search", "sampler"), message)


def _filter_layer_keys(node: Node) -> Node:
    entries = {key: child for key, child in node.entries.items() if key in Layer.model_fields}
    return node.replace_value(entries)


def _get_config_node(node: Node) -> Node:
    return Node(node.get_section("config"), node.location)


def _parse_budget(node: Node) -> dict[str, Any]:
    entries = {key: child for key, child in node.entries.items() if key in Budget.model_fields}
    return dict(parse_node(Budget, node.replace_value(entries))) | {
        "is_epochs_default": "epochs" not in entries
    }
