"""Loading of a study file, its profiles and its `--set` overrides into a validated Study."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import is_within_key, iter_leaves
from orchestrator.base.formatting import nearest_hint
from orchestrator.study.cells import parse_varied_values, resolve_cells
from orchestrator.study.model import AVERAGE_GROUP, Cell, Study
from orchestrator.study.nodes import Node, build_node
from orchestrator.study.overrides import OVERRIDE_LOCATIONS, Overrides, apply_overrides
from orchestrator.study.published import split_published_arms
from orchestrator.study.schema import Profile
from orchestrator.study.shipped import resolve_study_path
from orchestrator.study.validation import parse_node, validate_schema
from orchestrator.study.yaml_reader import read_file

StudySource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class LoadedStudy:
    """A study with its source locations, for reporting the errors that only its task can detect."""

    study: Study
    file: Path | None
    root: Node
    cell_nodes: dict[str, Node]
    notes: list[str]

    @property
    def directory(self) -> Path:
        return self.file.parent if self.file else Path()

    def find_node(self, cell: Cell, key: str) -> Node:
        """Return the node that defines the value of the dotted config key `key` in `cell`."""
        cell_node = self.cell_nodes[cell.id]
        space_entries = cell_node.get_section("space")
        if key not in dict(iter_leaves(cell.pinned)):
            for space_key, entry in space_entries.items():
                if is_within_key(key, space_key):
                    return entry
        segments = key.split(".")
        config_node = cell_node.find_nearest(["config", *segments])
        if segments[-1] not in cell_node.find_nearest(["config", *segments[:-1]]).entries:
            # `key` may be a misspelled prefix of a key of `space`.
            return next(
                (entry for space_key, entry in space_entries.items() if space_key.startswith(f"{key}.")),
                config_node,
            )
        return config_node


def load_study(source: StudySource, profiles: Sequence[str] = (), overrides: Overrides = ()) -> LoadedStudy:
    file = None if isinstance(source, Mapping) else resolve_study_path(Path(source))
    file_root = read_file(file) if file else build_node(source, "study")
    root, overlays = apply_overrides(file_root, profiles, overrides)
    validate_schema(root, allow_missing=False)
    top_level = parse_node(Profile, root)
    trained_root, published_arms = split_published_arms(root, top_level.arms)
    resolved_cells, notes = resolve_cells(trained_root)
    study = Study(
        name=top_level.name or (file.stem if file else "study"),
        task=top_level.task,
        objective=top_level.objective,
        seed=top_level.seed,
        select=top_level.select,
        final=top_level.final,
        report=top_level.report,
        retention=top_level.retention,
        watch=tuple(top_level.watch),
        watch_exclude=tuple(top_level.watch_exclude),
        cells=tuple(resolved_cell.cell for resolved_cell in resolved_cells),
        published_arms=tuple(published_arms),
        vary=parse_varied_values(root),
    )
    _validate_report(study, root)
    _validate_comparison_family(study, root)
    notes += _validate_overlays(overlays, trained_root, study) + _list_truncated_grids(study)
    cell_nodes = {resolved_cell.cell.id: resolved_cell.node for resolved_cell in resolved_cells}
    return LoadedStudy(study, file, root, cell_nodes, notes)


def _validate_report(study: Study, root: Node) -> None:
    baseline = study.report.baseline
    for name in (arm.name for arm in study.published_arms):
        if name in (baseline, *study.arms):
            message = "a published arm cannot be the baseline." if name == baseline else "duplicate arm name."
            raise root.find_nearest(["arms", name]).build_error(("arms", name), message)
    if baseline is not None and baseline not in study.arms:
        path = ("report", "baseline")
        raise root.find_nearest(path).build_error(
            path, f"unknown arm '{baseline}'. {nearest_hint(baseline, study.arms)}"
        )
    if study.report.average and AVERAGE_GROUP in study.datasets:
        path = ("report", "average")
        raise root.find_nearest(path).build_error(
            path, f"conflicts with the dataset named '{AVERAGE_GROUP}'."
        )


def _validate_comparison_family(study: Study, root: Node) -> None:
    path, family = ("report", "comparison_family"), study.report.comparison_family
    node = root.find_nearest(path)
    for index, name in enumerate(family):
        if name == study.report.baseline:
            message = f"'{name}' is the baseline. List only the arms that are compared with it."
        elif name in family[:index]:
            message = f"duplicate arm '{name}'."
        elif name in study.arms:
            continue
        elif name in study.row_names:
            message = f"'{name}' is a published arm, which cannot be tested."
        else:
            message = f"unknown arm '{name}'. {nearest_hint(name, study.arms)}"
        raise (node.value[index] if isinstance(node.value, list) else node).build_error(path, message)


def _validate_overlays(overlays: list[Node], root: Node, study: Study) -> list[str]:
    """Reject a `--set config.KEY` that no cell receives. Return a note for a key that only some receive."""
    notes = []
    searched_counts = Counter(
        parameter.key
        for cell in study.cells
        for parameter in study.get_tuned_cell(cell).space.parameters
        if not parameter.when
    )
    varied_keys = root.get_section("vary")
    for overlay in overlays:
        config = Node(overlay.get_section("config"), overlay.location)
        for key, _ in iter_leaves(config.to_python()):
            if section := "space" if key in searched_counts else "vary" if key in varied_keys else None:
                node = config.find_nearest(key.split("."))
                message = (
                    f"{key} has no effect in the arms where '{section}' sets it. "
                    f"To use this value in those arms, also set {section}.{key} to null."
                )
                is_unused = searched_counts[key] == len(study.cells) or (
                    section == "vary" and not root.get_section("arms")
                )
                # A profile may set a default for use with another profile.
                if is_unused and node.location.startswith(OVERRIDE_LOCATIONS):
                    raise node.build_error((), message)
                notes.append(f"{node.location}: {message}")
    return notes


def _list_truncated_grids(study: Study) -> list[str]:
    return [
        f"{cell.label}: search.trials covers only the first {cell.trials:,} of the grid's "
        f"{cell.space.size:,} points."
        for cell in study.cells
        if cell.sampler == "grid" and 0 < cell.trials < (cell.space.size or 0)
    ]
