"""`check --smoke`: a short trial of each arm, run from this process so that a debugger works."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from orchestrator.base.formatting import to_single_line
from orchestrator.base.task_types import Context
from orchestrator.commands.smoke_estimate import format_estimate, format_measurement
from orchestrator.planning import seeds
from orchestrator.planning.jobs import Job, Trial
from orchestrator.planning.plan import Plan
from orchestrator.store.retention import measure_disk_usage
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.schema import get_thread_count
from orchestrator.tasks.adapter import TaskAdapter
from orchestrator.tasks.inspection import TaskInspection
from orchestrator.tasks.registry import get_adapter
from orchestrator.tasks.smoke_output import SMOKE_TEST_EPOCHS
from orchestrator.tasks.trainable import FatalTaskError, TrialError


def run_smoke_tests(loaded: LoadedStudy, inspection: TaskInspection) -> bool:
    """Return whether every arm passed. An exception from the task propagates, to reach the debugger."""
    adapter, plan = get_adapter(loaded.study.task), Plan(loaded.study, test=inspection.has_test)
    measurements = {}
    with TemporaryDirectory() as scratch:
        (cache := Path(scratch, "cache")).mkdir()
        start_time = time.monotonic()
        if inspection.has_prepare_hook:
            adapter.prepare_data(loaded, cache)
        prepare_seconds = time.monotonic() - start_time
        print(f"\nSmoke test: up to {SMOKE_TEST_EPOCHS} epochs of each arm, on the validation split")
        for job, context in _iter_smoke_jobs(plan, adapter, cache):
            print(to_single_line(loaded.study.cells_by_id[job.trial.cell].label), flush=True)
            try:
                measurement = adapter.run_smoke_test(loaded, inspection.code, job, context)
            except (TrialError, FatalTaskError) as error:
                print(f"  FAILED: {error}")
            else:
                measurements[job.trial.cell] = measurement
                print(f"  {format_measurement(measurement)}")
            shutil.rmtree(context.folder, ignore_errors=True)  # or the files of all arms would accumulate
        if has_passed := len(measurements) == len(plan.cells):
            print(f"\n{format_estimate(plan, measurements, prepare_seconds, measure_disk_usage(cache))}")
    return has_passed


def _iter_smoke_jobs(plan: Plan, adapter: TaskAdapter, cache: Path) -> Iterator[tuple[Job, Context]]:
    seed = seeds.get_search_seed(plan.study.seed)
    for cell_plan in plan.cells.values():
        cell, params = cell_plan.cell, next(cell_plan.source.cell.space.iter_examples())
        trial = Trial(arm=cell.arm, dataset=cell.dataset, phase="search", number=0, seed=seed, params=params)
        device = adapter.detect_device() if cell.resources.gpu else "cpu"
        context = Context(
            seed=seed,
            device=device,
            threads=get_thread_count(cell.resources.cpu),
            epochs=cell.epochs,
            objective=plan.study.objective.metric,
            folder=Path(mkdtemp(dir=cache.parent)),
            cache=cache,
            gpu_share=float(device == "cuda"),
        )
        yield Job.from_trial(trial, cell, plan.study.objective), context
