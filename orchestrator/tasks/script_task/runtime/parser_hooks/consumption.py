"""Records which config keys the script's parsers consume, so that the job can reject an ignored key.

A script may have several partial parsers, in several processes, so the result is known only when it reports.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.tasks.script_task.runtime import channel

FILE_PATTERN = "consumption-{}.json"
# A forwarded key is among the unknown arguments that a parser returned and that the script then read.
CONSUMED, FORWARDED, IGNORED = "consumed", "forwarded", "ignored"

_states: dict[str, tuple[str, Any]] = {}  # the state and the value of each key, in this process


def record_states(states: dict[str, tuple[str, Any]]) -> None:
    _states.update({key: state for key, state in states.items() if not is_consumed(key)})
    _write_states()


def is_consumed(key: str) -> bool:
    return key in _states and _states[key][0] == CONSUMED


def discard_states() -> None:
    _states.clear()
    _write_states()


def _write_states() -> None:
    with suppress(OSError):  # the process may outlive its job
        path = channel.get_channel_directory() / FILE_PATTERN.format(os.getpid())
        path.with_suffix(".tmp").write_text(json.dumps(_states))
        path.with_suffix(".tmp").replace(path)


def _record_forwarding() -> None:
    if states := {key: (FORWARDED, value) for key, (state, value) in _states.items() if state == IGNORED}:
        record_states(states)


class UnknownArguments(list[str]):
    """The arguments that a partial parser returns. A script that reads them may parse them itself."""

    def __iter__(self) -> Iterator[str]:
        _record_forwarding()
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        _record_forwarding()
        return super().__getitem__(index)

    def __contains__(self, argument: object) -> bool:
        return argument in list(self)

    def __add__(self, other: Any) -> Any:
        return list(self) + other

    def __radd__(self, other: Any) -> Any:
        return other + list(self)

    def copy(self) -> list[str]:
        return list(self)

    def pop(self, index: Any = -1) -> str:
        _record_forwarding()
        return super().pop(index)


def describe_ignored_key(channel_directory: Path) -> str | None:
    """Return an error message if a parser was observed, and no process consumed one of the config's keys."""
    entries = [
        entry
        for path in channel_directory.glob(FILE_PATTERN.format("*"))
        for entry in json.loads(path.read_bytes()).items()
    ]
    used_keys = {key for key, (state, _) in entries if state != IGNORED}
    for key, (_, value) in entries:
        if key not in used_keys:
            return (
                f"the config has {key}: {json.dumps(value)}, but the script's parser has no such option, so "
                f"the value has no effect. Spell the key as the script does, or remove it. If the script "
                f"reads sys.argv itself, use a placeholder, as in --{key.lstrip('-')}={{{key}}}."
            )
    return None
