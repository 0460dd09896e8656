"""The results of `evaluate`. They are stored separately, so records keep their original scores."""

from pathlib import Path

from orchestrator.base.config_values import FrozenModel, compute_digest
from orchestrator.base.metrics import Metrics
from orchestrator.planning.jobs import Record
from orchestrator.store import atomic
from orchestrator.store.damage import report_damage
from orchestrator.store.run_directory import RunDirectory

FILE_PATTERN = f"{'[0-9]' * 4}.json"


def get_training_run_id(record: Record) -> str:
    """Return an ID that changes if the trial is trained again."""
    return f"{record.trial.key}+{compute_digest([record.curve, record.seconds])}"


class Evaluation(FrozenModel):
    time: str
    code: str  # a digest of the code
    metrics: dict[str, str]  # the task's description of each metric
    added: list[str]
    changed: list[str]
    scores: dict[str, Metrics]  # the added or changed scores, by training run ID

    def apply_to(self, record: Record) -> Record:
        if record.test is None or get_training_run_id(record) not in self.scores:
            return record
        return record.model_copy(update={"test": record.test | self.scores[get_training_run_id(record)]})


def read_evaluations(run_directory: RunDirectory) -> list[Evaluation]:
    return list(map(_read_evaluation, sorted(run_directory.evaluations.glob(FILE_PATTERN))))


def _read_evaluation(path: Path) -> Evaluation:
    with report_damage(path, "evaluation", "delete it and run `evaluate` again"):
        return Evaluation.model_validate_json(path.read_bytes())


def add_evaluation(run_directory: RunDirectory, evaluation: Evaluation) -> None:
    number = max((int(path.stem) for path in run_directory.evaluations.glob(FILE_PATTERN)), default=0) + 1
    atomic.write_file(run_directory.evaluations / f"{number:04d}.json", evaluation.model_dump_json(indent=1))
