"""Runs a Python script from the code snapshot: bootstrap.py SNAPSHOT (FILE | -m MODULE) ARGUMENT...

This is for an interpreter that may not receive the job's PYTHONPATH, or that ignores it. It imports only `os`
and `sys`, since a module on PYTHONPATH may shadow any other.
"""

import os
import sys


def _set_up_interpreter(snapshot_file: str) -> None:
    """Execute sitecustomize.py, and put its directory on the PYTHONPATH of child processes."""
    directory = os.path.realpath(f"{__file__}/../../../provenance/startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [directory, os.environ.get("PYTHONPATH")]))
    os.environ["ORCHESTRATOR_SNAPSHOT"] = snapshot_file
    os.environ.setdefault("ORCHESTRATOR_START_DIRECTORY", os.getcwd())  # noqa: PTH109
    with open(f"{directory}/sitecustomize.py", "rb") as file:  # noqa: PTH123
        code = compile(file.read(), file.name, "exec")
    exec(code, {"__name__": "_orchestrator_sitecustomize", "__file__": code.co_filename})


def _run_script() -> None:
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]  # this file's directory
    if "_orchestrator_main_file" not in sys.modules:
        _set_up_interpreter(sys.argv[1])
    del sys.argv[:2]
    main_file = sys.modules["_orchestrator_main_file"]
    namespace = globals()
    for name in [name for name in namespace if not name.startswith("__")]:
        del namespace[name]  # the script runs in this module
    namespace["__doc__"] = None
    main_file.run_main_module()


if __name__ == "__main__":
    _run_script()
