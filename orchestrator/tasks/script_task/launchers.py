"""Finds the Python code that a command line runs, and whether the job's PYTHONPATH reaches it."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.tasks.script_task.template import ARGS_PLACEHOLDER

INTERPRETER_PATTERN = re.compile(r"(.*/)?python[\d.]*t?")
# The flags, then an option that takes a value, if any.
INTERPRETER_OPTION_PATTERN = re.compile(r"-([bBdEIOPqRsSuv]*)(?:([WX])(.*))?")
ASSIGNMENT_PATTERN = re.compile(r"\w+=")
SHELL_PATTERN = re.compile(r"(.*/)?(ba|da|z)?sh|.*\.sh")
# An assignment whose value does not contain the previous one.
PYTHON_PATH_OVERWRITE_PATTERN = re.compile(r"^[^#\n]*?\bPYTHONPATH=(?!.*\$\{?PYTHONPATH)", re.MULTILINE)
LAUNCHERS = ("torchrun", "accelerate", "uv")  # they pass their environment on
MODULE_OPTIONS = ("-m", "--module")
MODULE_RUNNER_PATTERN = re.compile(r"(.*/)?(python[\d.]*|torchrun|accelerate|deepspeed|uv)")
LAUNCHER_MODULES = ("torch.distributed.", "accelerate.", "deepspeed")
MAX_SHEBANG_BYTES = 256


@dataclass(frozen=True)
class PythonCall:
    """The position of `python [OPTION]... (FILE | -m MODULE)` in a command line."""

    interpreter_index: int
    target_index: int  # of FILE or `-m`
    skips_sitecustomize: bool


def find_python_call(argv: Sequence[str]) -> PythonCall | None:
    for index, argument in enumerate(argv):
        if argument.endswith(".py"):
            break
        is_option_value = index > 0 and argv[index - 1] in ("-p", "--python")  # of `uv run`
        is_interpreter = INTERPRETER_PATTERN.fullmatch(argument) and not is_option_value
        if is_interpreter and (call := _parse_python_call(argv, index)):
            return call
    return None


def _parse_python_call(argv: Sequence[str], interpreter_index: int) -> PythonCall | None:
    index, flags = interpreter_index + 1, ""
    while index < len(argv) and (option := INTERPRETER_OPTION_PATTERN.fullmatch(argv[index])):
        flags += option[1]
        index += 2 if option[2] and not option[3] else 1
    if index < len(argv) and (argv[index].endswith(".py") or list(argv[index:-1][:1]) == ["-m"]):
        return PythonCall(interpreter_index, index, skips_sitecustomize=bool(set(flags) & set("EIS")))
    return None


def uses_this_interpreter(argv: Sequence[str]) -> bool:
    return argv[0] in ("python", "python3")


def count_env_arguments(argv: Sequence[str]) -> int:
    """Return the length of the prefix `env NAME=value...` of `argv`, or 0 if it has none."""
    if Path(argv[0]).name != "env":
        return 0
    return next((index for index in range(1, len(argv)) if not ASSIGNMENT_PATTERN.match(argv[index])), 0)


def find_script_index(argv: Sequence[str]) -> int:
    """Return the index of the script, its module or the program. Earlier options belong to a launcher."""
    start_index = count_env_arguments(argv)
    end_index = argv.index(ARGS_PLACEHOLDER) if ARGS_PLACEHOLDER in argv else len(argv)
    for index in range(start_index, end_index):
        is_module = (
            any(map(MODULE_RUNNER_PATTERN.fullmatch, argv[:index]))
            and argv[index - 1] in MODULE_OPTIONS
            and not argv[index].startswith(LAUNCHER_MODULES)
        )
        if is_module or re.fullmatch(r"[^=]*\.(py|sh)", argv[index]):
            return index
    return start_index


def find_module_names(argv: Sequence[str]) -> list[str]:
    """Return the modules that `-m` names, in the interpreter's or in a launcher's arguments."""
    names = []
    for index, argument in enumerate(argv):
        if argument.endswith(".py"):
            break
        if argument in MODULE_OPTIONS:
            # For a launcher `-m` is a flag, so other options and their values may precede the module.
            operands = (
                item
                for previous, item in zip(argv[index:], argv[index + 1 :], strict=False)
                if re.fullmatch(r"\w[\w.-]*", item)
                and (previous in MODULE_OPTIONS or "=" in previous or not previous.startswith("-"))
            )
            names += [name] if (name := next(operands, None)) else []
    return names


def runs_from_snapshot(argv: Sequence[str], search_path: str) -> bool:
    """Return whether the snapshot is certain to reach the main file of `argv` and its child processes."""
    argv = argv[count_env_arguments(argv) :]
    if argv[0].endswith(".py"):
        return bool(shebang := _read_shebang(argv[0])) and runs_from_snapshot([*shebang, *argv], search_path)
    if call := find_python_call(argv):
        # After a wrapper, the bootstrap rejects an unsupported interpreter.
        is_supported = call.interpreter_index > 0 or _is_supported_interpreter(argv[0], search_path)
        return is_supported and not call.skips_sitecustomize
    return Path(argv[0]).name in LAUNCHERS and not any(map(SHELL_PATTERN.fullmatch, argv))


def overwrites_python_path(argv: Sequence[str]) -> bool:
    """Return whether a shell script or a shell's argument in `argv` discards the job's PYTHONPATH."""
    if not any(map(SHELL_PATTERN.fullmatch, argv)):
        return False
    texts = (
        Path(item).read_text(errors="replace") if item.endswith(".sh") and Path(item).is_file() else item
        for item in argv[count_env_arguments(argv) :]
    )
    return any(map(PYTHON_PATH_OVERWRITE_PATTERN.search, texts))


def _read_shebang(path: str) -> list[str]:
    with suppress(OSError), Path(path).open("rb") as file:
        line = file.readline(MAX_SHEBANG_BYTES).decode(errors="replace")
        return re.sub(r"/env\s+-S", "/env", line[2:]).split() if line.startswith("#!") else []
    return []


def _is_supported_interpreter(program: str, search_path: str) -> bool:
    if not (path := shutil.which(program, path=search_path)):
        return False
    check = [path, "-E", "-S", "-c", "import sys; sys.exit(sys.version_info < (3, 8))"]
    return Path(path).samefile(sys.executable) or not subprocess.run(check, capture_output=True).returncode
