"""Trials, jobs and records. A job is one training run of one arm; its record is the source of truth."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import ConfigDict, Field

from orchestrator.base.config_values import Config, FrozenModel, Params, compute_digest
from orchestrator.base.metrics import Metrics, normalize_epoch
from orchestrator.study.model import Cell, format_cell_id, format_cell_label
from orchestrator.study.schema import Objective

Phase = Literal["search", "select", "final"]
Status = Literal["complete", "pruned", "failed"]


class Trial(FrozenModel):
    """The identity of a training run."""

    arm: str
    dataset: str
    phase: Phase
    number: int  # of the search trial that suggested `params`; 0 if the cell has no search
    seed: int
    params: Params
    # The index of its search. A stored final run may since have passed to another one, which the plan names.
    replicate: int = 0

    @classmethod
    def from_cell(cls, cell: Cell, phase: Phase, **fields: Any) -> Trial:
        return cls(arm=cell.arm, dataset=cell.dataset, phase=phase, **fields)

    @cached_property
    def cell(self) -> str:
        return format_cell_id(self.arm, self.dataset)

    @cached_property
    def key(self) -> str:
        if self.phase == "search":
            suffix = f"-replicate{self.replicate}" if self.replicate else ""
            return f"{self.cell}/search-{self.number:04d}{suffix}"
        return f"{self.cell}/{self.phase}-{compute_digest(self.params)}-seed{self.seed}"

    @property
    def title(self) -> str:
        if self.phase != "search":
            return f"{self.phase} seed {self.seed}"
        return f"trial {self.number}" + (f" of replicate {self.replicate}" if self.replicate else "")

    @property
    def label(self) -> str:
        return f"{format_cell_label(self.arm, self.dataset)}, {self.title}"


class Job(FrozenModel):
    trial: Trial
    config: Config
    objective: Objective
    epochs: int
    patience: int | float | None
    timeout: float | None
    is_epochs_default: bool = False
    # By epoch: the trial is pruned on reaching that epoch if its best loss so far exceeds the cutoff.
    cutoffs: dict[float, float] = Field(default_factory=dict)
    first_epoch: int | None = None  # as in the records of the cell's earlier trials
    # The index of the selection log entry that permits access to the test split. None forbids access.
    selection_index: int | None = None
    draws_figures: bool = False

    @classmethod
    def from_trial(cls, trial: Trial, cell: Cell, objective: Objective, **fields: Any) -> Job:
        return cls(
            trial=trial,
            config=cell.build_config(trial.params),
            objective=objective,
            epochs=cell.epochs,
            patience=cell.patience,
            timeout=cell.timeout,
            is_epochs_default=cell.is_epochs_default,
            **fields,
        )

    def compute_identity(self, circumstances: object) -> str:
        """Equal for jobs that give equal results with the same code and data, whatever their arms' names."""
        fields = self.model_dump(exclude={"trial", "timeout", "selection_index", "cutoffs"})
        return compute_digest(
            [fields, self.trial.phase, self.trial.seed, sorted(self.cutoffs.items()), circumstances]
        )

    def exceeds_patience(self, epoch: float, best_epoch: float) -> bool:
        return self.patience is not None and normalize_epoch(epoch - best_epoch) >= self.patience

    def compute_loss(self, validation: Metrics) -> float:
        score = validation.get(self.objective.metric)
        return math.inf if score is None else self.objective.compute_loss(score)


class Provenance(FrozenModel):
    """What a training run's own processes have observed, in all of its attempts."""

    identity: str  # a digest of the job and its resources, which `--cache-from` matches
    revision: int  # the number of accepted changes when it started; -1 if that is unknown
    versions: dict[str, list[str]]  # of Python, and of each library that the task imports
    git_commits: list[str]
    input_list: str | None  # the file that lists the files it has read, relative to the run directory
    processor: str
    cpu_count: int  # of its machine
    gpu: str | None
    reused_from: str | None = None  # the name of the run that trained it, if that is another one
    earlier_tested_selections: int = 0  # in that run
    earlier_sample_sizes: list[tuple[int, int]] = Field(default_factory=list)  # tested in that run


class Record(FrozenModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    trial: Trial
    status: Status
    curve: list[float | None] = Field(default_factory=list)  # the objective at each evaluation
    # The epochs trained at each evaluation. It is empty if they are 1, 2, 3 and so on.
    irregular_epochs: list[int | float] = Field(default_factory=list)
    first_epoch: int | None = None  # 0 or 1, if the task numbers its epochs and its numbering is known
    best_epoch: int | float | None = None
    validation: Metrics = Field(default_factory=dict)  # at the best epoch
    test: Metrics | None = None
    config: Config | None = None  # the config that a final run was trained with
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    warning: str | None = None
    caveat: str | None = None  # a limitation of the scores, shown in table captions
    unread_keys: list[str] = Field(default_factory=list)  # the config keys that the task is known to ignore
    uses_seed: bool = True  # False if the task declares that it is deterministic
    host: str | None = None
    device: str | None = None
    decisions: dict[str, Any] = Field(default_factory=dict)
    provenance: Provenance | None = None  # None in format 1, and if the job's process died
    # A failed trial that will be retried with the same params. Format 1 stores the field as "withdrawn".
    retry_pending: bool = Field(default=False, alias="withdrawn")

    @property
    def is_test_pending(self) -> bool:
        return self.trial.phase == "final" and self.status == "complete" and self.test is None

    @property
    def score(self) -> float | None:
        if self.status == "failed" or not self.best_epoch:
            return None
        return self.curve[bisect_left(self.curve_epochs, self.best_epoch)]

    @property
    def curve_epochs(self) -> Sequence[float]:
        return self.irregular_epochs or range(1, len(self.curve) + 1)

    @property
    def curve_steps(self) -> list[int]:
        """Integer positions for exported curves: the epochs if all are whole, or else 1, 2, 3 and so on."""
        steps = list(map(int, self.curve_epochs))
        return steps if steps == list(self.curve_epochs) else list(range(1, len(steps) + 1))

    @property
    def trained_epochs(self) -> float:
        return self.curve_epochs[-1] if self.curve else 0
