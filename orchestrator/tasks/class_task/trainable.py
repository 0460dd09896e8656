"""Trains a class task by calling its methods, with the global RNGs seeded so that each call is repeatable."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.base.config_values import Config, copy_value
from orchestrator.base.example_scores import export_example_path
from orchestrator.base.formatting import nearest_hint
from orchestrator.base.metrics import Metrics, convert_metrics
from orchestrator.base.task_types import Context, Split
from orchestrator.provenance.runtime.input_hooks import pause_recording
from orchestrator.store.checkpoint import Checkpoint
from orchestrator.tasks.class_task.serialization import deserialize_state, serialize_state
from orchestrator.tasks.class_task.state_audit import StateAudit, find_iterators, format_paths
from orchestrator.tasks.rng_state import RngState
from orchestrator.tasks.trainable import (
    SCORE_TOLERANCE,
    EpochResult,
    NewProcessRequiredError,
    Trainable,
    TrialError,
    is_same_score,
)

MAX_REPEATED_SECONDS = 600  # of training, for an exact result although the position of an iterator is lost
GPU_SCORE_TOLERANCE = 0.01  # allows for nondeterministic kernels that flip a few predictions


class ClassTrainable(Trainable):
    task: Any
    audit: StateAudit

    def __init__(self, task_class: Any, config: Config, context: Context) -> None:
        self._task_class, self._config, self._context = task_class, config, context
        self._rng_state = RngState(context.device)
        self._is_retrained = False

    def build_task(self) -> None:
        self.task = None
        vars(self).pop("audit", None)  # free the previous instance before allocating the next
        self._rng_state.seed(self._context.seed)
        self.task = self._task_class(copy_value(self._config), self._context)
        self.has_figures = hasattr(self.task, "figures")
        self.uses_seed = getattr(self.task, "uses_seed", True) is not False
        with self._rng_state.preserve():
            self.audit = StateAudit(self.task)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> bool:
        self.build_task()
        if checkpoint.restart_reason:
            self.warning = f"restarted from epoch 1, because {checkpoint.restart_reason}"
            print(f"Warning: {self.warning}")
        if checkpoint.omitted_state:
            self._retrain_best_model(checkpoint)
        elif checkpoint.curve and (reason := self._try_restore(checkpoint)):
            raise NewProcessRequiredError(
                Checkpoint(checkpoint.identity, decisions=checkpoint.decisions, restart_reason=reason)
            )
        return bool(checkpoint.curve)

    def restore_state(self, checkpoint: Checkpoint) -> None:
        self.load_state(checkpoint.state)
        self._rng_state.restore(checkpoint.generators)

    def load_state(self, payload: bytes) -> None:
        self.task.load_state_dict(deserialize_state(payload))

    def _try_restore(self, checkpoint: Checkpoint) -> str | None:
        """Return the reason if resuming could change the result."""
        changes = checkpoint.attributes or {}
        iterators = format_paths(find_iterators(changes), changes)
        if iterators and checkpoint.seconds <= MAX_REPEATED_SECONDS:
            return f"the position of {iterators} cannot be saved"
        try:
            self.load_state(checkpoint.state)
        except Exception as error:
            return f"load_state_dict raised {type(error).__name__}: {error}"
        self.audit.assign_values(changes)
        expected, actual = checkpoint.curve[-1], self.compute_validation_score()
        self.load_state(checkpoint.state)  # again, since `evaluate` may have changed the state
        self.audit.assign_values(changes)
        if omitted := self.audit.find_unrestored(checkpoint.attributes):
            return f"state_dict is incomplete: it does not restore {format_paths(omitted, changes)}"
        if not is_same_score(expected, actual):
            return f"the restored checkpoint scored {actual}, expected {expected}: state_dict is incomplete"
        if iterators:
            self.caveat = (
                f"training was resumed without the position of {iterators}, so an uninterrupted run would "
                "draw other batches"
            )
        self._rng_state.restore(checkpoint.generators)
        return None

    def train_epoch(self) -> EpochResult:
        metrics = self.task.train_epoch()
        train_metrics = {} if metrics is None else convert_metrics(metrics, "train_epoch")
        return EpochResult(train_metrics, self.evaluate_split("val"))

    def evaluate_split(self, split: Split) -> Metrics:
        with self._rng_state.seed_evaluation(self._context.seed, split), self.audit.detect_caches():
            metrics = convert_metrics(self.task.evaluate(split), f"evaluate('{split}')")
        metric = self._context.objective
        if split == "val" and metric not in metrics:
            raise LookupError(
                f"evaluate('val') did not report the objective '{metric}'. {nearest_hint(metric, metrics)}"
            )
        return metrics

    def compute_validation_score(self) -> float | None:
        return self.evaluate_split("val")[self._context.objective]

    def capture_state(self, checkpoint: Checkpoint, *, as_best: bool) -> None:
        with self._rng_state.preserve() as rng_state:
            state = self.task.state_dict()
            checkpoint.state, checkpoint.generators = serialize_state(state), rng_state
            checkpoint.attributes = changes = self.audit.capture_changes(state)
        if self.audit.unsaved_weights and not self.warning:
            self.warning = (
                f"has a state_dict that omits the trained {format_paths(self.audit.unsaved_weights, changes)}"
            )
        if as_best:
            checkpoint.best_state, checkpoint.best_attributes = checkpoint.state, changes

    def verify_best_model(self, checkpoint: Checkpoint) -> None:
        """If the saved state does not give the best epoch's model, have it trained again."""
        if self._is_retrained or not checkpoint.curve:  # `restore_model` has verified a saved model
            return
        best, last = checkpoint.best_attributes, checkpoint.attributes or {}
        self.load_state(checkpoint.best_state)
        stale = self.audit.find_stale_arrays(best, last) if best else []
        weights = [path for path in stale if last[path].kind == "weights"]
        self.audit.assign_values({path: best[path] for path in stale if path in best})
        # Any other array that remains stale may be a mere buffer, so the score decides.
        unrestored = stale and [path for path in self.audit.find_stale_arrays(best, last) if path in weights]
        if unrestored or not self._reproduces_score(checkpoint):
            omitted = (
                format_paths(unrestored or self.audit.find_unrestored(best), best) or "part of the model"
            )
            raise NewProcessRequiredError(replace(checkpoint, omitted_state=omitted))
        if weights := weights or self.audit.unsaved_weights:
            caveat = f"state_dict omits {format_paths(weights, best)}, so the saved models are incomplete"
            self.caveat = "; ".join(filter(None, [self.caveat, caveat]))

    def _retrain_best_model(self, checkpoint: Checkpoint) -> None:
        omitted, metric = checkpoint.omitted_state, self._context.objective
        print(f"state_dict omits {omitted}. Training again up to epoch {checkpoint.best_epoch}.")
        scores = [self.train_epoch().validation[metric] for _ in range(int(checkpoint.best_epoch))]
        if not is_same_score(expected := checkpoint.best_validation[metric], scores[-1]):
            raise TrialError(
                f"the model of the best epoch cannot be tested: state_dict omits {omitted}, and training it "
                f"again gave validation {metric} {scores[-1]}, expected {expected}. Add what is missing to "
                "state_dict and load_state_dict.",
                None,
            )
        self._is_retrained = True
        self.caveat = (
            f"state_dict omits {omitted}, so the saved models are incomplete, and each was trained again up "
            "to its best epoch for the test"
        )

    def _reproduces_score(self, checkpoint: Checkpoint) -> bool:
        """Also return True if the evaluation is not repeatable, since it then proves nothing."""
        expected, actual = (
            checkpoint.best_validation[self._context.objective],
            self.compute_validation_score(),
        )
        tolerance = GPU_SCORE_TOLERANCE if self._context.device == "cuda" else SCORE_TOLERANCE
        if is_same_score(expected, actual, tolerance):
            return True
        self.load_state(checkpoint.best_state)
        return not is_same_score(actual, self.compute_validation_score())

    def _load_best_model(self, checkpoint: Checkpoint) -> None:
        if not self._is_retrained:
            self.load_state(checkpoint.best_state)

    def evaluate_test(self, checkpoint: Checkpoint) -> Metrics:
        self._load_best_model(checkpoint)
        with export_example_path(self._context.folder):
            return self.evaluate_split("test")

    def draw_figures(self, checkpoint: Checkpoint, output_directory: Path) -> None:
        self._load_best_model(checkpoint)
        with self._rng_state.seed_evaluation(self._context.seed, "test"), pause_recording():
            self.task.figures(output_directory)
