"""Kills a session's processes, and reaps orphans, which a container without an init leaves as zombies."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress
from functools import cache

import psutil

KILL_TIMEOUT_SECONDS = 5
REAP_TIMEOUT_SECONDS = 1
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _call_prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _load_libc().prctl(option, value, 0, 0, 0)


def become_subreaper() -> None:
    """Make this process the parent of its orphaned descendants."""
    _call_prctl(PR_SET_CHILD_SUBREAPER, 1)


def set_parent_death_signal() -> None:
    """Make the kernel kill this process when its parent dies."""
    _call_prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def kill_children(excluded_pids: Container[int | None]) -> None:
    """Kill and reap a subreaper's children, and then their descendants, which it adopts."""
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline and (
        children := [child for child in psutil.Process().children() if child.pid not in excluded_pids]
    ):
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        psutil.wait_procs(children, timeout=REAP_TIMEOUT_SECONDS)


def kill_session(session_id: int) -> None:
    """Kill the session's processes and their descendants, except the caller. A job's writes are atomic."""
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    while (processes := _find_session_processes(session_id)) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def kill_own_session() -> None:
    """Kill and reap every other process in the session that this process leads."""
    become_subreaper()
    kill_session(os.getpid())
    deadline = time.monotonic() + REAP_TIMEOUT_SECONDS
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.001)


def _find_session_processes(session_id: int) -> set[psutil.Process]:
    members: set[psutil.Process] = set()
    children_by_pid: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                children_by_pid.setdefault(process.ppid(), []).append(process)
                if os.getsid(pid) == session_id:
                    members.add(process)
    unvisited = list(members)
    while unvisited:  # a descendant may have started a session of its own
        children = children_by_pid.pop(unvisited.pop().pid, [])
        members.update(children)
        unvisited += children
    return {process for process in members if process.pid != os.getpid()}
