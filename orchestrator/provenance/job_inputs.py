"""Records, in a job's process, what its training run reads and imports."""

import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import compute_digest
from orchestrator.planning.jobs import Provenance
from orchestrator.provenance.runtime.input_log import LogWriter, read_entries
from orchestrator.provenance.snapshot_import import PACKAGE_DIRECTORY
from orchestrator.store import atomic
from orchestrator.store.attempt import JobRequest
from orchestrator.store.run_directory import RunDirectory

UNKNOWN_REVISION = -1


def open_input_log(run_directory: RunDirectory, log_file: Path, packages: list[str]) -> dict[str, Any]:
    """Create `log_file` if it is missing, and return the settings of `input_hooks`."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    log_file.touch()
    directories = {run_directory.path.absolute(), run_directory.path.resolve(), PACKAGE_DIRECTORY}
    return {
        "log_file": str(log_file),
        "log_offset": log_file.stat().st_size,
        "packages": packages,
        "files": {
            "working_directory": str(Path.cwd()),
            "ignored_directories": [f"{directory}/" for directory in directories],
            "cache_directory": f"{run_directory.cache}/",
            "start_time": time.time(),
        },
    }


def start_attempt_log(request: JobRequest, packages: list[str], *, is_resumed: bool) -> dict[str, Any]:
    """The log is kept as long as the checkpoint, so it also describes the attempts that this one resumes."""
    run_directory, trial = RunDirectory(request.run_directory), request.job.trial
    log_file = run_directory.get_input_log(trial)
    is_complete = log_file.exists() or not is_resumed
    settings = open_input_log(run_directory, log_file, packages)
    log = LogWriter(str(log_file))
    log.append("revision", request.revision if is_complete else UNKNOWN_REVISION)
    if request.git_commit:
        log.append("commit", request.git_commit)
    return settings


def summarize_attempts(
    request: JobRequest, staging_directory: Path, *, processor: str, gpu: str | None
) -> Provenance:
    """Also write the list of the files that the training run has read, which equal training runs share."""
    run_directory, trial = RunDirectory(request.run_directory), request.job.trial
    values: dict[str, dict[str, None]] = defaultdict(dict)
    read_paths = set()
    for kind, value, path in read_entries(str(run_directory.get_input_log(trial)))[0]:
        if kind in ("read", "read_new"):
            read_paths.add(path)
        else:
            values[kind][value] = None
    versions = defaultdict(list)
    for name, _, version in (value.partition("=") for value in values["version"]):
        versions[name].append(version)
    list_file, prefix = None, f"{request.working_directory}/"
    if paths := sorted(path.removeprefix(prefix) for path in read_paths):
        content = "\n".join(paths) + "\n"
        list_file = run_directory.input_lists / f"{compute_digest(content)}.txt"
        if not list_file.exists():
            atomic.write_file(list_file, content, staging_directory=staging_directory, durable=False)
    return Provenance(
        identity=request.identity,
        revision=min((int(value) for value in values["revision"] if value), default=UNKNOWN_REVISION),
        versions=dict(sorted(versions.items())),
        git_commits=list(values["commit"]),
        input_list=str(list_file.relative_to(run_directory.path)) if list_file else None,
        processor=processor,
        cpu_count=os.cpu_count() or 1,
        gpu=gpu,
    )
