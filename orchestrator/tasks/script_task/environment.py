"""The environment variables of a script."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.base.task_types import Context
from orchestrator.provenance import snapshot_import
from orchestrator.tasks.script_task import bootstrap
from orchestrator.tasks.script_task.launchers import count_env_arguments, find_python_call
from orchestrator.tasks.script_task.port_reservation import reserve_ports
from orchestrator.tasks.script_task.runtime import port_hooks
from orchestrator.tasks.script_task.runtime.ranks import RANK_VARIABLES
from orchestrator.tasks.trainable import THREAD_VARIABLES

STARTUP_MODULE = "orchestrator.tasks.script_task.runtime.startup"
RESERVED_PORT_COUNT = 8  # MASTER_PORT, and the replacements of hard-coded ports


def build_search_path() -> str:
    """Return PATH with this interpreter's directory first, so that `python` resolves to this interpreter."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


@contextmanager
def open_environment(
    context: Context, code_file: Path, dynamic_imports_directory: Path | None, *, is_test: bool
) -> Iterator[dict[str, str]]:
    """Yield the environment of one command. Without `dynamic_imports_directory`, nothing is added to it."""
    environment = {name: value for name, value in os.environ.items() if name not in RANK_VARIABLES}
    environment |= dict.fromkeys(THREAD_VARIABLES, str(context.threads))
    environment |= snapshot_import.build_snapshot_variables(code_file)
    environment |= {
        "PATH": build_search_path(),
        "PYTHONUNBUFFERED": "1",
        snapshot_import.STARTUP_MODULE_VARIABLE: STARTUP_MODULE,
    }
    if dynamic_imports_directory:
        environment |= snapshot_import.build_dynamic_import_variables(
            dynamic_imports_directory, records=not is_test
        )
    if not context.gpu_share:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with reserve_ports(RESERVED_PORT_COUNT) as ports:
        yield environment | _build_port_variables(ports)


def _build_port_variables(ports: list[int]) -> dict[str, str]:
    variables = {port_hooks.PORTS_VARIABLE: ",".join(map(str, ports))}
    # The port of a rendezvous on another machine is the user's choice.
    if not (host := os.environ.get("MASTER_ADDR")) or port_hooks.is_local_host(host):
        variables["MASTER_PORT"] = str(ports[0])
    if port_hooks.TORCHRUN_PORT_VARIABLE not in os.environ:
        variables[port_hooks.TORCHRUN_PORT_VARIABLE] = str(ports[0])
    return variables


def add_bootstrap(argv: list[str], code_file: Path) -> list[str]:
    """Return the arguments that run `argv` from the snapshot, even if it overwrites or ignores PYTHONPATH."""
    argv, program_index = list(argv), count_env_arguments(argv)
    for index, assignment in enumerate(argv[:program_index]):
        name, _, value = assignment.partition("=")
        if name == "PYTHONPATH":
            argv[index] = f"{name}={snapshot_import.build_python_path(value)}"
    # A wrapper may overwrite PYTHONPATH, as the activation of a conda environment can.
    if (call := find_python_call(argv)) and (
        call.skips_sitecustomize or call.interpreter_index > program_index
    ):
        argv[call.target_index : call.target_index] = [bootstrap.__file__, str(code_file.absolute())]
    if [Path(argv[program_index]).name, *argv[program_index + 1 :][:1]] == ["conda", "run"]:
        argv.insert(program_index + 2, "--no-capture-output")  # or no line arrives until the script exits
    return argv
