"""Gives a printed line that matches `task.patterns` the semantics of an `orchestrator.log` call.

Rank 0 blocks at a line with the objective until the job has parsed it, so that the job can stop the script
at that line, and it sends the call stack of each line with a score. Any other rank appends a marker to a
matching line, so that the job skips it.
"""

import re
import sys
from contextlib import suppress
from typing import Any

from orchestrator.tasks.script_task.runtime.channel import format_call_stack, read_settings, send_message
from orchestrator.tasks.script_task.runtime.patterns import (
    EPOCH_KEY,
    compile_line_filter,
    extract_number,
    split_redraws,
)
from orchestrator.tasks.script_task.runtime.ranks import get_rank
from orchestrator.tasks.script_task.runtime.signal_hooks import record_signals

RANK_MARKER = re.compile(r" \[rank \d+, not a report\]\r*$")
MAX_LINE_CHARACTERS = 2**16


def install_hooks() -> None:
    settings = read_settings()
    if patterns := settings["patterns"]:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _observe_stream(stream, patterns, settings["objective"], settings["test_metrics"])


def _is_match(pattern: str, line: str) -> bool:
    try:
        return extract_number(pattern, split_redraws(line)[-1]) is not None
    except ValueError:
        return True


def _send_if_connected(**fields: object) -> None:
    record_signals()
    with suppress(OSError):  # the process has outlived its job
        send_message(**fields)


def _observe_stream(stream: Any, patterns: dict[str, str], objective: str, test_metrics: list[str]) -> None:
    objective_pattern = patterns.get(objective)
    score_patterns = [patterns[name] for name in (objective, *test_metrics) if name in patterns]
    # The other patterns give training metrics, which may come from any rank.
    rank_patterns = [*score_patterns, patterns[EPOCH_KEY]] if EPOCH_KEY in patterns else score_patterns
    line_filter, score_filter = compile_line_filter(rank_patterns), compile_line_filter(score_patterns)
    # One system call per line, so that the lines of concurrent processes are not interleaved.
    stream.reconfigure(write_through=False, line_buffering=True)
    write, partial_line = stream.write, ""

    def write_and_observe(text: str) -> int:
        nonlocal partial_line
        if not isinstance(text, str):
            return write(text)  # libraries detect a text stream by this TypeError
        if "\n" not in text:
            partial_line = (partial_line + text)[-MAX_LINE_CHARACTERS:]
            return write(text)
        earlier_length, full_text = len(partial_line), partial_line + text
        *lines, partial_line = full_text.split("\n")
        if not line_filter.search(full_text):
            return write(text)
        if rank := get_rank():
            marker = f" [rank {rank}, not a report]"
            marked_lines = [
                line + marker * any(_is_match(item, line) for item in rank_patterns) for line in lines
            ]
            write("\n".join([*marked_lines, partial_line])[earlier_length:])
        elif not score_filter.search(full_text):
            write(text)
        else:
            for line in lines:
                if any(_is_match(pattern, line) for pattern in score_patterns):
                    _send_if_connected(kind="next_line", origin=format_call_stack())
            write(text)
            if objective_pattern and any(_is_match(objective_pattern, line) for line in lines):
                _send_if_connected()
        return len(text)

    stream.write = write_and_observe
