"""Rebuilds, from a run directory alone, the study and the context of a completed final run."""

from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.base.task_types import Context
from orchestrator.planning.jobs import Record
from orchestrator.report.analysis import RunAnalysis
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.loader import LoadedStudy
from orchestrator.study.nodes import build_node
from orchestrator.study.schema import get_thread_count
from orchestrator.tasks.adapter import SavedModel
from orchestrator.tasks.registry import get_adapter


@contextmanager
def open_stored_study(run_directory: RunDirectory, manifest: Manifest) -> Iterator[LoadedStudy]:
    """Yield the manifest's study, after changing to the run's working directory if that still exists."""
    working_directory = run_directory.path / (manifest.working_directory or Path.cwd())
    file = Path(manifest.study_file) if manifest.study_file else None
    with chdir(working_directory if (working_directory / (file or "")).exists() else Path.cwd()):
        study = manifest.study
        root = build_node(study.model_dump(include={"task", "watch"}), str(run_directory.manifest))
        yield LoadedStudy(study, file, root, dict.fromkeys(study.cells_by_id, root), [])


def build_saved_model(run_directory: RunDirectory, analysis: RunAnalysis, record: Record) -> SavedModel:
    def get_decision(name: str, choose: Callable[[], Any], *, per_config: bool = False) -> Any:
        return record.decisions[name] if name in record.decisions else choose()

    plan, trial_directory = (
        analysis.plan.cells[record.trial.cell],
        run_directory.get_trial_directory(record.trial),
    )
    device = get_adapter(analysis.study.task).detect_device() if record.device == "cuda" else "cpu"
    for path in (run_directory.cache, trial_directory):
        path.mkdir(parents=True, exist_ok=True)
    context = Context(
        seed=record.trial.seed,
        device=device,
        threads=get_thread_count(plan.cell.resources.cpu),
        epochs=plan.cell.epochs,
        objective=analysis.study.objective.metric,
        folder=trial_directory,
        cache=run_directory.cache,
        gpu_share=float(device == "cuda"),
        decide=get_decision,
    )
    job = plan.build_final_job(record.trial).model_copy(update={"config": record.config or {}})
    return SavedModel(run_directory, record, job, context)
