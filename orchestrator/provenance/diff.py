"""The settings that affect a cell's results, and the differences between two runs' settings and code."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from orchestrator.base.config_values import format_value, is_within_key, iter_leaves, to_canonical_json
from orchestrator.base.formatting import truncate_items
from orchestrator.provenance.code_snapshot import TaskCode, fingerprint_source
from orchestrator.provenance.data_paths import to_portable_path
from orchestrator.provenance.import_graph import read_source
from orchestrator.store import atomic
from orchestrator.store.manifest import AcceptedChange, CellProvenance, Manifest, get_timestamp
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Cell, Study

MAX_LISTED_CELLS = 3
MAX_LISTED_CHANGES = 20
OPTIONAL_SETTINGS = {"overridden keys", "task.patterns.epoch", "task.first_epoch"}  # in format 1


def resolve_samplers(study: Study, stored_cells: dict[str, CellProvenance]) -> Study:
    """Resolve `sampler: auto` to the stored sampler, if any, since a larger budget could select another."""

    def resolve_sampler(cell: Cell) -> Cell:
        provenance = stored_cells.get(cell.id)
        stored_sampler = provenance and provenance.settings.get("search", {}).get("sampler")
        # A grid that was widened may no longer fit the budget.
        is_same_space = provenance and provenance.settings["space"] == cell.space.descriptions
        is_reusable = (
            stored_sampler and cell.search.sampler == "auto" and (stored_sampler != "grid" or is_same_space)
        )
        search = cell.search.model_copy(update={"sampler": stored_sampler if is_reusable else cell.sampler})
        # A run keeps its protocol: trials of one epoch are pruned only if they were from its start.
        if provenance and cell.epochs == 1 and provenance.settings.get("search", {}).get("pruner") == "none":
            search = search.model_copy(update={"pruner": "none"})
        return cell.replace_fields(search=search)

    return study.replace_fields(cells=tuple(map(resolve_sampler, study.cells)))


def collect_fingerprinted_settings(
    study: Study, cell: Cell, task_settings: object, data_files: list[str]
) -> dict[str, Any]:
    """Return every setting of `cell` except the budgets, `timeout` and the `report` section."""
    search: dict[str, Any] = {}
    if cell.trials:
        search = {"sampler": cell.sampler, "pruner": cell.pruner}
        search |= {"parallel": cell.search.parallel} if cell.is_adaptive else {}
        search |= {"grace": cell.grace} if cell.pruner != "none" else {}
    return {
        "task": task_settings,
        "objective": study.objective.model_dump(),
        "seed": study.seed,
        "epochs": cell.epochs,
        "patience": cell.patience,
        "resources": cell.resources.model_dump(),
        "config": cell.build_config({}),
        "space": cell.space.descriptions,
        "search": search,
        "reuse": cell.reuse,
        "data files": data_files,
        "overridden keys": _find_overridden_keys(study, cell),
    }


def _find_overridden_keys(study: Study, cell: Cell) -> list[str]:
    """Return the searched keys that the arm pins. `config` does not show those pinned to their default."""
    searched_keys = study.get_tuned_cell(cell).space.parameters_by_key
    return sorted(
        key
        for key, _ in iter_leaves(cell.pinned)
        if any(is_within_key(key, searched) or is_within_key(searched, key) for searched in searched_keys)
    )


def diff_test_settings(old: dict[str, object], new: dict[str, object]) -> list[str]:
    return [
        f"task.{key} was {format_value(old[key])}, now {format_value(new[key])}"
        for key in old
        if key in new and old[key] != new[key]
    ]


def diff_settings(old_cells: dict[str, CellProvenance], new_cells: dict[str, CellProvenance]) -> list[str]:
    labels_by_change = defaultdict(list)
    for cell_id in (cell_id for cell_id in new_cells if cell_id in old_cells):
        old, new = _flatten_settings(old_cells[cell_id]), _flatten_settings(new_cells[cell_id])
        for key in OPTIONAL_SETTINGS - old.keys():
            new.pop(key, None)
        for key in old | new:
            if (key in old) != (key in new) or to_canonical_json(old[key]) != to_canonical_json(new[key]):
                change = f"{key} was {_format_setting(old, key)}, now {_format_setting(new, key)}"
                labels_by_change[change].append(new_cells[cell_id].label)
    return [
        f"{change} (in {'; '.join(truncate_items(labels, MAX_LISTED_CELLS))})"
        for change, labels in labels_by_change.items()
    ]


def predates_argument_adaptation(old: CellProvenance, new: CellProvenance) -> bool:
    """Both that and the setting `task.first_epoch` are newer than the first release of format 1."""
    return "task.first_epoch" in _flatten_settings(new).keys() - _flatten_settings(old).keys()


def diff_modules(manifest: Manifest, code: TaskCode, fingerprints: dict[str, str]) -> list[str]:
    edited = [name for name, value in fingerprints.items() if manifest.code.get(name, value) != value]
    return [
        f"code: {to_portable_path(path)} has changed"
        for path in dict.fromkeys(map(code.get_module_path, edited))
    ]


def diff_code(manifest: Manifest, code: TaskCode, fingerprints: dict[str, str]) -> list[str]:
    # A module that only a config names is added and removed with its arm, so only `imports` are compared.
    new_names = [name for name in code.imports if name not in manifest.imports]
    # A manifest may lack the module of a launcher's `-m`, in which case it also lacks that module's imports.
    is_comparable = all(name in manifest.code for name in code.main_modules)
    return [
        *diff_modules(manifest, code, fingerprints),
        *(f"code: {to_portable_path(code.modules[name].path)} is new" for name in new_names if is_comparable),
        *(f"code: the module {name} was removed" for name in manifest.imports if name not in code.imports),
    ]


def diff_dynamic_imports(run_directory: RunDirectory) -> list[str]:
    changes = []
    for module in run_directory.read_dynamic_imports():
        # Python reports an unreadable module, unless its import was removed, which another diff shows.
        with suppress(OSError, SyntaxError, ValueError):
            if fingerprint_source(read_source(module["path"])) != fingerprint_source(module["source"]):
                changes.append(f"code: {module['path']} has changed")
    return sorted(changes)


def update_dynamic_imports(run_directory: RunDirectory) -> None:
    """Make each module's current source the one that jobs import, and that later commands compare with."""
    for file in run_directory.dynamic_imports.glob("*.json"):
        module = json.loads(file.read_bytes())
        try:
            atomic.write_file(file, json.dumps(module | {"source": read_source(module["path"])}))
        except FileNotFoundError, SyntaxError, ValueError:
            file.unlink()


def build_accepted_change(changes: list[str], reason: str) -> AcceptedChange:
    return AcceptedChange(
        time=get_timestamp(), reason=reason, changes=truncate_items(changes, MAX_LISTED_CHANGES)
    )


def _flatten_settings(provenance: CellProvenance) -> dict[str, Any]:
    leaves = iter_leaves({name: value for name, value in provenance.settings.items() if value != {}})
    return {key: value for key, value in leaves if (key, value) != ("task.patterns", {})}


def _format_setting(settings: dict[str, Any], key: str) -> str:
    return format_value(settings[key]) if key in settings else "not set"
