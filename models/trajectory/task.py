"""The `trajectory` task, which combines a dataset, a model, the trainer and the evaluator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orchestrator import Context, Split, log_examples

from ..common.precision import get_native_precision
from ..common.task import BaseTask
from .batch_size import choose_batch_size
from .comparison import CAPTION, ComparisonRow, compare_arms, save_cmmd
from .config import TrajectoryConfig, parse_config
from .evaluator import Evaluator, describe_metrics, list_available_metrics
from .metrics.edges import EDGE_ACCURACY
from .prediction import predict
from .splits import Splits, describe_source, prepare_training_splits
from .trainer import Trainer


class TrajectoryTask(BaseTask[TrajectoryConfig]):
    parse_config = staticmethod(parse_config)

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        parsed_config = parse_config(config)
        super().__init__(parsed_config, context, list_available_metrics(parsed_config), [EDGE_ACCURACY])

        device, run = self.device, self.config.run
        self.precision = (
            context.decide("precision", lambda: get_native_precision(device))
            if run.precision == "auto"
            else run.precision
        )
        self.splits = Splits(self.config.data, context.cache, device)
        self.model = self.config.model.build(self.config.data.timing).to(device)
        self.uses_seed = any(True for _ in self.model.parameters())
        self.trainer = Trainer(self.model, self.splits, self.config.optimizer, self.precision, context.epochs)
        self.evaluator = Evaluator(self.model, self.splits, self.precision)
        self.batch_size = (
            context.decide(
                "batch_size", lambda: choose_batch_size(self.trainer, context.gpu_share), per_config=True
            )
            if run.batch_size == "auto"
            else run.batch_size
        )

    @staticmethod
    def prepare(config: dict[str, Any], cache_directory: Path) -> None:
        prepare_training_splits(parse_config(config).data, cache_directory)

    @staticmethod
    def describe_data(config: dict[str, Any]) -> str:
        return describe_source(parse_config(config).data)

    @staticmethod
    def describe_metrics(config: dict[str, Any]) -> dict[str, str]:
        return describe_metrics(parse_config(config))

    @staticmethod
    def compare(arm: Mapping[int, Path], baseline: Mapping[int, Path]) -> ComparisonRow:
        return compare_arms(arm, baseline)

    @staticmethod
    def describe_comparison() -> str:
        return CAPTION

    def train_epoch(self) -> dict[str, float]:
        return self.trainer.train_epoch(self.batch_size, self.config.run.scenes_per_epoch)

    def evaluate(self, split: Split) -> dict[str, float]:
        evaluation = self.evaluator.evaluate(split, self.metrics[split])
        if split == "test":
            save_cmmd(self.output_directory, evaluation.cmmd)
            scenes = self.splits[split]
            log_examples(evaluation.scene_scores, groups=scenes.groups, weights=scenes.sizes)
        return evaluation.scores

    def predict(self, past: ArrayLike, samples: int = 20) -> np.ndarray:
        """Return forecasts for one scene, [samples, agents, predicted frames, 2].

        docs/models/trajectory.md describes `past`.
        """
        return predict(self.evaluator, past, samples)

    def figures(self, output_directory: Path) -> None:
        # Imported here, so that a change to the drawing code does not invalidate a run.
        from .figures import draw_figures

        draw_figures(self.model, self.splits, output_directory)

    def state_dict(self) -> dict[str, Any]:
        return self.trainer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state)
