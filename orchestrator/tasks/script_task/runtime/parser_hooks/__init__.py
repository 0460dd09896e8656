"""Makes the script's parser return the config's values, and stops the run where that is not possible."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from orchestrator.provenance.runtime.import_hooks import call_after_import
from orchestrator.tasks.script_task.runtime import channel

HOOKS_BY_MODULE = {
    "argparse": "argparse_hook",
    "jsonargparse": "jsonargparse_hook",
    "absl.flags": "absl_hook",
    "fire.core": "fire_hook",
    "click.core": "click_hook",
    "typer._click.core": "click_hook",
    "torch": "option_reads",
}


def install_hooks() -> None:
    if channel.read_settings().get("arguments"):
        for module_name, hook_name in HOOKS_BY_MODULE.items():
            call_after_import(module_name, partial(_patch_module, hook_name))


def _patch_module(hook_name: str, module: ModuleType) -> None:
    with suppress(AttributeError):  # this version of the library has different internals
        import_module(f"{__name__}.{hook_name}").patch_module(module)
