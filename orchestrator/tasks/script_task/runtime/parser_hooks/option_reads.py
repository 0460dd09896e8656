"""Records which parsed options the script reads from its `argparse.Namespace`.

Every process of a training run appends to one file. An access to the whole namespace, such as `vars(args)` or
pickling, counts as a read of every option.
"""

import json
import sys
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from orchestrator.tasks.script_task.runtime.parser_hooks.processes import get_description

LOG_FILE = "option-reads.jsonl"
WHOLE_NAMESPACE_NAMES = ("__dict__", "__reduce_ex__", "__getstate__", "_get_kwargs")

_unread_keys: dict[str, set[str]] = {}  # the config keys of each destination
_has_compiled = False


def observe_option(destination: str, key: str, *, must_be_read: bool) -> None:
    if must_be_read:
        _append_entry("parsed", key)
    _unread_keys.setdefault(destination, set()).add(key)
    sys.modules["argparse"].Namespace.__getattribute__ = _get_attribute
    if _has_compiled:
        _record_reads(list(_unread_keys))


def _get_attribute(namespace: object, name: str) -> Any:
    is_whole = name in WHOLE_NAMESPACE_NAMES
    if (is_whole or name in _unread_keys) and sys._getframe(1).f_globals.get("__name__") != "argparse":
        _record_reads(list(_unread_keys) if is_whole else [name])
    return object.__getattribute__(namespace, name)


def _record_reads(destinations: list[str]) -> None:
    for destination in destinations:
        for key in _unread_keys.pop(destination, ()):
            _append_entry("read", key)
    if destinations and not _unread_keys:
        with suppress(AttributeError):  # another thread has removed it
            del sys.modules["argparse"].Namespace.__getattribute__


def patch_module(torch: Any) -> None:
    """`torch.compile` cannot trace `_get_attribute`, so the first call to it ends the observation."""
    compile_model = torch.compile

    @wraps(compile_model)
    def stop_observing_and_compile(*arguments: Any, **keywords: Any) -> Any:
        global _has_compiled
        _has_compiled, torch.compile = True, compile_model
        _record_reads(list(_unread_keys))
        return compile_model(*arguments, **keywords)

    torch.compile = stop_observing_and_compile


def _append_entry(action: str, key: str) -> None:
    with suppress(OSError), Path(get_description()["read_log"]).open("a", encoding="ascii") as file:
        file.write(json.dumps([action, key]) + "\n")


def list_unread_keys(log_file: Path) -> list[str]:
    try:
        entries = [json.loads(line) for line in log_file.read_bytes().splitlines()]
    except (FileNotFoundError, ValueError):  # a truncated file may lack a read
        return []
    return sorted({key for _, key in entries} - {key for action, key in entries if action == "read"})
