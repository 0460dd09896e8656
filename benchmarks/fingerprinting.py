"""Times the recording and the fingerprinting of a run's inputs: python -m benchmarks.fingerprinting

Every figure is processor time. An audit hook cannot be removed, so each measurement has its own process.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import sklearn  # noqa: F401  (its distribution has another name, which is the slower lookup)
import torch

from orchestrator.planning.jobs import Job, Trial
from orchestrator.provenance.code_snapshot import TaskCode
from orchestrator.provenance.data_fingerprint import DataPaths
from orchestrator.provenance.input_tracker import InputTracker
from orchestrator.provenance.job_inputs import start_attempt_log, summarize_attempts
from orchestrator.provenance.runtime.input_hooks import export_settings, record_inherited_job
from orchestrator.store.attempt import JobRequest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.schema import Objective
from orchestrator.tasks.devices import detect_processor
from orchestrator.worker.warm_up import warm_up_libraries

FILE_COUNTS = (1_000, 10_000, 100_000)
FILE_BYTES = 1_000
REPEAT_COUNT = 25
STEP_COUNT = 600


def measure_seconds(function: Callable[[], object]) -> float:
    start_seconds = time.process_time()
    function()
    return time.process_time() - start_seconds


def measure_job(work: Callable[[], object], run_directory: RunDirectory, *, records: bool) -> float:
    trial = Trial(arm="a", dataset="", phase="search", number=0, seed=0, params={})
    objective = Objective(metric="loss", mode="min")
    job = Job(trial=trial, config={}, objective=objective, epochs=1, patience=None, timeout=None)
    paths = {"run_directory": run_directory.path, "code_file": Path(), "working_directory": Path.cwd()}
    request = JobRequest(job=job, cpu=1, gpu=0, gpu_share=0, **paths)
    run_directory.get_input_log(trial).unlink(missing_ok=True)

    def run_job() -> None:
        if records:
            export_settings(start_attempt_log(request, ["numpy", "sklearn", "torch"], is_resumed=False))
            record_inherited_job(runs_task=True)
        work()
        if records:
            summarize_attempts(request, run_directory.state, processor=detect_processor(), gpu=None)

    context = multiprocessing.get_context("fork")
    seconds = context.Value("d")
    process = context.Process(target=lambda: setattr(seconds, "value", measure_seconds(run_job)))
    process.start()
    process.join()
    return seconds.value


def train_model() -> None:
    """Its steps are so small that Python takes most of the time, which is the worst case for the hook."""
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer, inputs = torch.optim.Adam(model.parameters()), torch.randn(32, 16)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()


def report_trial_overhead() -> None:
    run_directory = RunDirectory(Path("run").absolute())
    train_model()
    warm_up_libraries()  # as the fork server does
    for label, work in {"an empty trial": lambda: None, "a small model": train_model}.items():
        pairs = [
            [measure_job(work, run_directory, records=records) for records in (False, True)]
            for _ in range(REPEAT_COUNT)
        ]
        plain_seconds = statistics.median(plain for plain, _ in pairs)
        added_seconds = statistics.median(recorded - plain for plain, recorded in pairs)
        print(
            f"{label}: {1000 * plain_seconds:.0f} ms, and {1000 * added_seconds:.1f} ms more with recording"
        )


def report_scaling(file_count: int) -> None:
    names = [f"data{file_count}/{index}.bin" for index in range(file_count)]
    Path(names[0]).parent.mkdir()
    for name in names:
        Path(name).write_bytes(os.urandom(FILE_BYTES))
    run_directory = RunDirectory(Path(f"run{file_count}").absolute())

    def read_files() -> None:
        for name in names:
            Path(name).read_bytes()

    def open_run(declared: list[str]) -> InputTracker:
        tracker = InputTracker(run_directory, None, DataPaths(declared, []), TaskCode(modules={}, imports=[]))
        tracker.detect_changes()
        tracker.save()
        return tracker

    seconds = {"first start": measure_seconds(lambda: open_run([f"data{file_count}"]))}
    seconds["later start"] = measure_seconds(lambda: open_run([f"data{file_count}"]))
    tracker = open_run([f"data{file_count}"])
    seconds["one check"] = measure_seconds(tracker.scan_files)
    seconds["reading"] = measure_job(read_files, run_directory, records=False)
    seconds["reading, recorded"] = measure_job(read_files, run_directory, records=True)
    seconds["processing its log"] = measure_seconds(tracker.read_logs)
    figures = ", ".join(f"{label} {1e6 * value / file_count:.0f}" for label, value in seconds.items())
    print(f"{file_count:,} files, in µs per file: {figures}")


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        report_trial_overhead()
        for file_count in FILE_COUNTS:
            report_scaling(file_count)


if __name__ == "__main__":
    main()
