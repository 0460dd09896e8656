"""Identifies the git commit of a task's code."""

import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.snapshot_import import is_local

GIT_TIMEOUT_SECONDS = 10
DIRTY_SUFFIX = "-dirty"


def find_git_commit(code: TaskCode) -> str | None:
    """The hash has DIRTY_SUFFIX if a module of the task differs from that commit, or is not in it."""
    paths = [Path(module.path).resolve() for module in code.modules.values() if module.is_fingerprinted]
    paths = [path for path in paths if is_local(str(path)) and path.is_file()]
    with suppress(OSError, subprocess.SubprocessError):  # no git, no repository or no commit
        directory = paths[0].parent if paths else Path.cwd()
        root, commit = _run_git(directory, "rev-parse", "--show-toplevel", "HEAD").splitlines()
        paths = [path for path in paths if path.is_relative_to(root)]
        is_dirty = paths and _run_git(directory, "status", "--porcelain", "--ignored", "--", *map(str, paths))
        return commit + DIRTY_SUFFIX * bool(is_dirty)
    return None


def _run_git(directory: Path, *arguments: str) -> str:
    return subprocess.check_output(
        ["git", "--no-optional-locks", "--literal-pathspecs", *arguments],
        cwd=directory,
        stderr=subprocess.DEVNULL,
        errors="surrogateescape",
        timeout=GIT_TIMEOUT_SECONDS,
    )
