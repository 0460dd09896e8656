"""Validates a script task's commands before training starts, and snapshots their code."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from orchestrator.base.config_values import iter_strings
from orchestrator.base.formatting import nearest_hint
from orchestrator.base.metrics import has_test_name
from orchestrator.provenance.code_snapshot import SourceModule, TaskCode
from orchestrator.provenance.data_paths import collect_data_paths, to_portable_path
from orchestrator.provenance.import_graph import LocalModules, find_script_modules
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.schema import Command
from orchestrator.tasks.inspection import TaskInspection, format_cell_suffix, iter_example_configs
from orchestrator.tasks.script_task.captions import build_captions, build_notes
from orchestrator.tasks.script_task.environment import build_search_path
from orchestrator.tasks.script_task.expansion import expand_template
from orchestrator.tasks.script_task.launchers import (
    find_module_names,
    find_python_call,
    overwrites_python_path,
    runs_from_snapshot,
    uses_this_interpreter,
)
from orchestrator.tasks.script_task.options import validate_distinct_configs, validate_test_options
from orchestrator.tasks.script_task.placeholders import get_example_placeholders
from orchestrator.tasks.script_task.template import TemplateError, find_placeholders, split_command

INLINE_METADATA_PATTERN = re.compile(r"^# /// script$.*?^# ///$", re.MULTILINE | re.DOTALL)
PYTHON_PATH_NOTE = (
    "A shell script of the task overwrites PYTHONPATH, so its Python processes run without the code snapshot "
    'and the checks. Extend it instead: PYTHONPATH="$PYTHONPATH:DIRECTORY".'
)


def inspect_command(loaded: LoadedStudy, command: Command) -> TaskInspection:
    objective_metric = loaded.study.objective.metric
    _validate_objective(loaded, command, objective_metric)
    argv_by_key: dict[str, list[str]] = {}
    for key, template in {"command": command.command, "test": command.test}.items():
        if template is not None:
            with _convert_template_errors(key, loaded):
                argv_by_key[key] = _resolve_paths(split_command(template), loaded.directory)
    train_argv = argv_by_key["command"]
    config_strings: set[str] = set()
    examples = list(iter_example_configs(loaded))
    for cell, config in examples:
        config_strings.update(iter_strings(config))
        for key, argv in argv_by_key.items():
            with _convert_template_errors(key, loaded, format_cell_suffix(cell, loaded)):
                expand_template(
                    argv,
                    config,
                    get_example_placeholders(is_test=key == "test"),
                    command.style,
                    is_test=key == "test",
                )
        if "test" in argv_by_key:
            with _convert_template_errors("test", loaded, format_cell_suffix(cell, loaded)):
                validate_test_options(train_argv, argv_by_key["test"], config, command.style)
    with _convert_template_errors("command", loaded):
        validate_distinct_configs(train_argv, (config for _, config in examples), command.style)

    modules: dict[str, SourceModule] = {}
    packages: set[str] = set()
    # Code that runs from disk instead of the snapshot is fingerprinted as data, to detect edits during a run.
    watched_paths: list[str] = []
    for key, argv in argv_by_key.items():
        command_modules, command_imports, command_packages = _find_command_modules(argv, config_strings)
        packages.update(command_packages)
        modules |= command_modules
        if key == "command":
            training_imports, training_modules = command_imports, set(command_modules)
        if not runs_from_snapshot(argv, build_search_path()):
            watched_paths += [
                to_portable_path(module.path)
                for module in command_modules.values()
                if module.source and Path(module.path).is_file()
            ]
            watched_paths += [to_portable_path(argument) for argument in argv[:2] if Path(argument).is_file()]
    candidate_paths = config_strings | {
        argument for argument in train_argv[1:] if not argument.endswith(".py")
    }
    has_overwrite = any(map(overwrites_python_path, argv_by_key.values()))
    return TaskInspection(
        code=TaskCode(
            modules=modules,
            imports=training_imports,
            packages=sorted(packages),
            uses_this_interpreter=uses_this_interpreter(train_argv),
            main_modules=[name for name in find_module_names(train_argv) if name in modules],
            test_only=[name for name in modules if name not in training_modules],
            command=command.model_copy(update=argv_by_key),
        ),
        data=collect_data_paths(loaded, watched_paths, candidate_paths),
        captions=build_captions(command, train_argv, objective_metric),
        notes=build_notes(command, train_argv) + ([PYTHON_PATH_NOTE] if has_overwrite else []),
        has_test=bool(command.test or command.test_metrics),
    )


def _validate_objective(loaded: LoadedStudy, command: Command, metric: str) -> None:
    if metric in command.test_metrics:
        message = f"'{metric}' is the objective, which must come from the validation split."
    elif has_test_name(metric) and (name := next(filter(has_test_name, command.test_metrics), None)):
        message = (
            f"'{name}' and the objective '{metric}' are both named after the test split, so the search would "
            "select on the test split. Use a validation metric as the objective, or rename it if it is one."
        )
    else:
        return
    raise loaded.root.find_nearest(["task", "test_metrics"]).build_error(["task", "test_metrics"], message)


@contextmanager
def _convert_template_errors(key: str, loaded: LoadedStudy, suffix: str = "") -> Iterator[None]:
    """Convert a TemplateError to an InputError at the source location of `task.<key>`."""
    try:
        yield
    except TemplateError as error:
        raise loaded.root.find_nearest(["task", key]).build_error(["task", key], f"{error}{suffix}") from None


def _resolve_paths(argv: list[str], study_directory: Path) -> list[str]:
    """Resolve each script that is missing from the working directory against `study_directory`."""
    call, resolved_argv = find_python_call(argv), list(argv)
    for index, argument in enumerate(argv):
        is_script = argument.endswith((".py", ".sh")) or (index == 0 and "/" in argument)
        if find_placeholders([argument]) or not is_script:
            continue
        if not Path(argument).exists() and (study_directory / argument).is_file():
            resolved_argv[index] = str((study_directory / argument).absolute())
        elif call and index == call.target_index and not Path(argument).is_file():
            scripts = sorted(
                {path.name for directory in (Path(), study_directory) for path in directory.glob("*.py")}
            )
            hint = nearest_hint(argument, scripts) if scripts else ""
            message = f"there is no file {argument} in the working directory or the study's directory."
            raise TemplateError(f"{message} {hint}".strip())
    program = resolved_argv[0]
    if not find_placeholders([program]) and not shutil.which(program, path=build_search_path()):
        hint = f" Begin with: python {argv[0]}" if argv[0].endswith(".py") else ""
        raise TemplateError(f"{argv[0]} was not found or is not executable.{hint}")
    return resolved_argv


def _find_command_modules(argv: list[str], config_strings: set[str]) -> LocalModules:
    script_files = {
        re.sub(r"\W", "_", to_portable_path(argument).removesuffix(".py")): Path(argument).resolve()
        for argument in argv
        if argument.endswith(".py") and Path(argument).is_file()
    }
    module_names = [item for name in find_module_names(argv) for item in (name, f"{name}.__main__")]
    directories = [*(str(path.parent) for path in script_files.values()), str(Path.cwd())]
    with mock.patch.object(sys, "path", [*directories, *sys.path]):
        modules, imports, packages = find_script_modules(script_files, module_names, config_strings)
    if find_python_call(argv) is None:
        names = script_files.keys() & modules.keys()
        modules |= {f"{name}:metadata": _extract_inline_metadata(modules[name]) for name in sorted(names)}
    return LocalModules(modules, imports, packages)


def _extract_inline_metadata(script: SourceModule) -> SourceModule:
    """`uv run` reads a script's dependencies from a comment, which the script's own fingerprint ignores."""
    source = f"metadata = {INLINE_METADATA_PATTERN.findall(script.source)!r}"
    return script.model_copy(update={"path": f"{script.path} (inline metadata)", "source": source})
