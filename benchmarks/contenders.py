"""Runs one study in a fresh process and directory: through the command, the Python API or plain Ray Tune."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml

from orchestrator.execution.ray.environment import (
    LOOPBACK_VARIABLES,
    OFFLINE_VARIABLES,
    create_scratch_directory,
)
from orchestrator.study.loader import load_study
from orchestrator.worker.process_tree import kill_session

ROOT = Path(__file__).parents[1]
BARE_START_SCRIPT = """
import pathlib, sys, time, ray, torch
from orchestrator.execution.ray.local_cluster import disable_cloud_lookups
with disable_cloud_lookups(pathlib.Path(sys.argv[1]), dashboard=True):
    ray.init(address="local", _temp_dir=sys.argv[1])
pathlib.Path("ready").write_text(str(time.time()))
"""


class Measurement(NamedTuple):
    start_time: float  # on the system clock
    seconds: float
    scores: Sequence[float] = ()  # each arm's objective, on the test split or else on validation


@contextmanager
def _create_directories() -> Iterator[tuple[Path, Path]]:
    """Yield a working directory, and a directory for Ray's session."""
    scratch = create_scratch_directory()
    try:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory), scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _time_python(arguments: Sequence[object], directory: Path) -> Measurement:
    environment = os.environ | OFFLINE_VARIABLES | LOOPBACK_VARIABLES
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    log_file, start_time = directory / "output.log", time.time()
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=directory,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        exit_status = process.wait()
        seconds = time.time() - start_time
    finally:
        kill_session(process.pid)
    if exit_status:
        raise RuntimeError(log_file.read_text(errors="replace")[-4000:])
    return Measurement(start_time, seconds)


def _time_orchestrator(study: dict[str, Any], arguments: Sequence[str], test: bool) -> Measurement:
    metric = study["objective"]["metric"]
    table, column = ("results.csv", f"{metric}_mean") if test else ("validation.csv", metric)
    with _create_directories() as (directory, _):
        (directory / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        measurement = _time_python(arguments, directory)
        return measurement._replace(scores=pd.read_csv(directory / "out" / table)[column].tolist())


def time_command(study: dict[str, Any], *, test: bool = True, executor: str = "ray") -> Measurement:
    arguments = ["-m", "orchestrator", "run", "study.yaml", "--out", "out", "--executor", executor]
    return _time_orchestrator(study, arguments if test else [*arguments, "--no-test"], test)


def time_python_api(study: dict[str, Any], *, test: bool = True, executor: str = "ray") -> Measurement:
    script = f"import orchestrator; orchestrator.run('study.yaml', out='out', {test=}, {executor=})"
    return _time_orchestrator(study, ["-c", script], test)


def time_ray_tune(study: dict[str, Any], *, reuse_actors: bool = False, test: bool = False) -> Measurement:
    """The study's task must be written `module:Class`. Without `test`, there are no final runs."""
    resolved = load_study(study).study
    arms = [
        {
            "config": cell.config,
            "space": [parameter.model_dump() for parameter in cell.space.parameters],
            "epochs": cell.epochs,
            "trials": cell.trials,
        }
        for cell in resolved.cells
    ]
    with _create_directories() as (directory, scratch):
        (directory / "cache").mkdir()
        scores_file = directory / "scores.json"
        request = {
            "task": resolved.task,
            **resolved.objective.model_dump(),
            "arms": arms,
            "final_seeds": list(range(1, 1 + resolved.final.seeds)) if test else [],
            "reuse_actors": reuse_actors,
            "storage": str(directory / "tune"),
            "cache": str(directory / "cache"),
            "scores": str(scores_file),
        }
        (directory / "study.json").write_text(json.dumps(request))
        measurement = _time_python(["-m", "benchmarks.tune_peer", "study.json", scratch], directory)
        return measurement._replace(scores=json.loads(scores_file.read_text()))


def time_bare_start() -> float:
    """Return the seconds until a new process has imported torch and returned from `ray.init`."""
    with _create_directories() as (directory, scratch):
        start_time = _time_python(["-c", BARE_START_SCRIPT, scratch], directory).start_time
        return float((directory / "ready").read_text()) - start_time
