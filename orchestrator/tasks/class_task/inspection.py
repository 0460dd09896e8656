"""Calls a class task's static hooks before training, to validate each config and to find its inputs."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import copy_value, iter_leaves, iter_strings
from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.base.metrics import has_test_name
from orchestrator.base.task_types import ConfigError
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.data_paths import collect_data_paths, expand_user, to_portable_path
from orchestrator.provenance.import_graph import find_class_modules
from orchestrator.provenance.snapshot_import import is_local
from orchestrator.report.table_warnings import describe_unread_keys
from orchestrator.store import atomic
from orchestrator.study import limits
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.model import Cell
from orchestrator.tasks.class_task.config_reads import CONFIG_HOOKS, find_unread_study_keys
from orchestrator.tasks.class_task.loading import has_hook, import_task, summarize_exception
from orchestrator.tasks.class_task.preloading import list_preload_statements
from orchestrator.tasks.inspection import (
    TaskInspection,
    format_cell_suffix,
    iter_all_configs,
    iter_example_configs,
)


def inspect_class(loaded: LoadedStudy) -> TaskInspection:
    study = loaded.study
    if has_test_name(metric := study.objective.metric):
        raise loaded.root.find_nearest(("objective", "metric")).build_error(
            ("objective", "metric"),
            f"'{metric}' is named after the test split, which a search must not select on. Use a metric that "
            'evaluate("val") computes on the validation split, or rename it if it is one.',
        )
    config_strings: set[str] = set()
    files_by_cell: dict[str, set[str]] = {}
    portable_paths: dict[str, str] = {}
    descriptions_by_metric: dict[str, list[str]] = {}
    cells_by_note: dict[str, dict[str, Cell]] = {}
    library_directories = [directory for directory in sys.path if not is_local(directory or ".")]
    with import_task(loaded) as task:
        hooks = _find_hooks(task.cls)
        configs = (
            iter_all_configs(loaded) if hooks else iter_example_configs(loaded, limits.MAX_EXAMPLE_VALUES)
        )
        for cell, config in configs:
            config_strings.update(iter_strings(config))
            _call_hook(hooks, "validate", config, cell, loaded)
            for path in _call_hook(hooks, "data_files", config, cell, loaded, _convert_paths) or []:
                if path not in portable_paths:
                    portable_paths[path] = _resolve_data_path(path, cell, loaded)
                files_by_cell.setdefault(cell.id, set()).add(portable_paths[path])
            if note := _call_hook(hooks, "describe_data", config, cell, loaded):
                cells_by_note.setdefault(note, {})[cell.id] = cell
            if metrics := _call_hook(hooks, "describe_metrics", config, cell, loaded, _convert_descriptions):
                _validate_metric(study.objective.metric, metrics, ("objective", "metric"), loaded)
                for name, description in metrics.items():
                    if description not in descriptions_by_metric.setdefault(name, []):
                        descriptions_by_metric[name].append(description)
        search_path = [str(Path(directory).resolve()) for directory in sys.path if is_local(directory or ".")]
        modules, imports, packages = find_class_modules(task.module, task.cls, config_strings)
        preload_statements = list_preload_statements(task.module, modules, library_directories)
    if descriptions_by_metric:
        slice_metrics = [name.rpartition("/")[2] for name in descriptions_by_metric if "/" in name]
        for name in study.report.metrics:
            _validate_metric(
                name, [*descriptions_by_metric, *slice_metrics], ("report", "metrics", name), loaded
            )
    data_files = [path for paths in files_by_cell.values() for path in paths]
    code = TaskCode(
        modules=modules,
        imports=imports,
        packages=packages,
        module=task.module,
        qualname=task.qualname,
        search_path=list(dict.fromkeys(search_path)),
        preload_statements=preload_statements,
    )
    unread_keys = find_unread_study_keys(study, code)
    return TaskInspection(
        code=code,
        unread_keys=unread_keys,
        notes=describe_unread_keys(study, unread_keys),
        data=collect_data_paths(
            loaded, data_files, () if has_hook(task.cls, "data_files") else config_strings
        ),
        data_files={cell_id: sorted(paths) for cell_id, paths in files_by_cell.items()},
        metrics={name: " or ".join(descriptions) for name, descriptions in descriptions_by_metric.items()},
        data_notes={note: list(cells.values()) for note, cells in cells_by_note.items()},
        has_compare_hook=has_hook(task.cls, "compare"),
        has_overview_hook=has_hook(task.cls, "overview"),
        has_prepare_hook=has_hook(task.cls, "prepare"),
    )


def call_prepare_hook(loaded: LoadedStudy, cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    with import_task(loaded) as task:
        hooks = _find_hooks(task.cls)
        for cell, config in iter_all_configs(loaded):
            _call_hook(hooks, "prepare", config, cell, loaded, extra_arguments=[cache])


def _find_hooks(cls: Any) -> dict[str, Callable[..., Any]]:
    return {name: getattr(cls, name) for name in CONFIG_HOOKS if has_hook(cls, name)}


def _convert_paths(value: Any) -> list[str]:
    return [os.fspath(path) for path in ([value] if isinstance(value, str | os.PathLike) else value)]


def _convert_descriptions(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a mapping of metric names to descriptions, got {type(value).__name__}")
    return {str(name): str(description) for name, description in value.items()}


def _call_hook(
    hooks: Mapping[str, Callable[..., Any]],
    hook: str,
    config: dict[str, Any],
    cell: Cell,
    loaded: LoadedStudy,
    convert_result: Callable[[Any], Any] = str,
    extra_arguments: Sequence[Any] = (),
) -> Any:
    """Return None if `hooks` lacks `hook`. Convert an exception to an InputError with the study's line."""
    if hook not in hooks:
        return None
    suffix = format_cell_suffix(cell, loaded)
    try:
        result = hooks[hook](copy_value(config), *extra_arguments)
        return None if result is None else convert_result(result)
    except ConfigError as error:
        raise loaded.find_node(cell, error.key).build_error([error.key], error.cause + suffix) from None
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if atomic.is_disk_full(error):
            raise
        # If the message names a key, that key's line is more precise than the line of `config`.
        words = set(re.findall(r"\w+(?:\.\w+)*", str(error)))
        keys = [key for key, _ in iter_leaves(config) if key in words or key.rpartition(".")[2] in words]
        node = loaded.find_node(cell, keys[0]) if keys else loaded.root.find_nearest(["config"])
        message = f"the task's {hook}() rejected the config{suffix}: {summarize_exception(error)}"
        raise node.build_error((), message) from None


def _validate_metric(
    metric: str, known_metrics: Collection[str], key_path: tuple[str, ...], loaded: LoadedStudy
) -> None:
    if metric not in known_metrics:
        message = f"the task reports no '{metric}'. {nearest_hint(metric, known_metrics)}"
        raise loaded.root.find_nearest(key_path).build_error(key_path, message)


def _resolve_data_path(path: str, cell: Cell, loaded: LoadedStudy) -> str:
    if not expand_user(path).exists():
        message = f"the task reads {path}, which does not exist{format_cell_suffix(cell, loaded)}."
        raise loaded.root.find_nearest(["config"]).build_error((), message)
    return to_portable_path(path)
