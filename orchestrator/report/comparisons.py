"""The results of a task's `compare` hook, stored so that `report` does not have to load the task."""

from pydantic import Field

from orchestrator.base.config_values import FrozenModel, compute_digest
from orchestrator.planning.jobs import Record
from orchestrator.store import atomic
from orchestrator.store.damage import report_damage
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Study, format_cell_id

Row = dict[str, int | float | str | None]
RunPairs = list[tuple[Record, Record]]  # (arm run, baseline run) for each seed on which both were tested


class Comparisons(FrozenModel):
    caption: str = ""
    rows: dict[str, Row] = Field(default_factory=dict)  # keyed by `compute_pair_digest`
    covers: str = ""  # a digest of the runs for which the hooks last completed

    @classmethod
    def read(cls, run_directory: RunDirectory) -> Comparisons:
        path = run_directory.state / "comparisons.json"
        with report_damage(path, "comparisons", "delete it, and `run` computes them again"):
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def write(self, run_directory: RunDirectory) -> None:
        atomic.write_file(run_directory.state / "comparisons.json", self.model_dump_json())


def compute_pair_digest(pairs: RunPairs, code_version: dict[str, str]) -> str:
    return compute_digest([code_version, [[run.trial.key for run in pair] for pair in pairs]])


def pair_runs_with_baseline(study: Study, tested_runs: dict[str, list[Record]]) -> dict[str, RunPairs]:
    pairs_by_cell = {}
    for cell in study.cells:
        if study.report.baseline not in (None, cell.arm):
            baseline_id = format_cell_id(study.report.baseline or "", cell.dataset)
            baseline_runs = {run.trial.seed: run for run in tested_runs[baseline_id]}
            if pairs := [
                (run, baseline_runs[run.trial.seed])
                for run in tested_runs[cell.id]
                if run.trial.seed in baseline_runs
            ]:
                pairs_by_cell[cell.id] = pairs
    return pairs_by_cell


def invalidate_hook_results(run_directory: RunDirectory) -> None:
    """Clear the stored digest, so that the `compare` and `overview` hooks are called again."""
    Comparisons.read(run_directory).model_copy(update={"covers": ""}).write(run_directory)
