"""The `driving` task, which combines a dataset, a model, the trainer and the evaluator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import ConfigError, Context, Split

from ..common.task import BaseTask
from .cache.splits import Splits, preprocess_all_splits
from .config import DrivingConfig, parse_config
from .costs import ModelCosts, count_parameters, measure_inference_milliseconds
from .data.scene import Scene
from .evaluator import Evaluator, describe_metrics
from .hgt import Hgt
from .prediction import predict
from .trainer import Trainer

CHEAP_METRICS = ("min_ade", "min_fde", "miss_rate")


class DrivingTask(BaseTask[DrivingConfig]):
    parse_config = staticmethod(parse_config)

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        # Checking the `data` section parses the dataset's index, so `Splits` runs it only on a cache miss.
        parsed_config = parse_config(config, check_data=False)
        super().__init__(parsed_config, context, describe_metrics(parsed_config), CHEAP_METRICS)

        device = self.device
        self.splits = Splits(self.config.preprocessing, self.config.tarot, context.cache)
        self.model = self.config.model.build(self.config.data.horizon, self.config.graph).to(device)
        self.uses_seed = any(True for _ in self.model.parameters())
        self.trainer = (
            Trainer(self.model, self.config, self.splits["train"], context.seed, context.epochs)
            if isinstance(self.model, Hgt)
            else None
        )
        self.evaluator = Evaluator(
            self.model, self.trainer.multitask_model if self.trainer else None, self.splits, device
        )

    @classmethod
    def validate(cls, config: dict[str, Any]) -> None:
        super().validate(config)
        if config["model"].get("kernels") == "dgl":
            raise ConfigError("model.kernels", "there is no DGL back end; remove this key.")

    @staticmethod
    def describe_metrics(config: dict[str, Any]) -> dict[str, str]:
        return describe_metrics(parse_config(config))

    @staticmethod
    def prepare(config: dict[str, Any], cache_directory: Path) -> None:
        preprocess_all_splits(parse_config(config).preprocessing, cache_directory)

    @staticmethod
    def describe_data(config: dict[str, Any]) -> str:
        return parse_config(config).data.describe_data()

    def train_epoch(self) -> dict[str, float]:
        return self.trainer.train_epoch() if self.trainer else {}

    def evaluate(self, split: Split) -> dict[str, float]:
        scores = self.evaluator.evaluate(split, self.metrics[split])
        if split == "test":
            training_only_modules = (
                (self.trainer.multitask_model.heads, self.trainer.weighting) if self.trainer else ()
            )
            ModelCosts(
                min_fde=scores["min_fde"],
                milliseconds=measure_inference_milliseconds(self.evaluator),
                device=self.evaluator.device.type,
                parameters=count_parameters(self.model),
                training_parameters=count_parameters(*training_only_modules),
            ).save(self.output_directory)
        return scores

    def predict(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """Return the focal agent's forecasts, [modes, predicted steps, 2], and their probabilities."""
        return predict(self.model, self.config.preprocessing, self.evaluator.device, scene)

    def figures(self, output_directory: Path) -> None:
        # Imported here, so that a change to the drawing code does not invalidate a run.
        from .figures import draw_forecasts, draw_weights

        draw_forecasts(self.evaluator, output_directory)
        if self.trainer and self.trainer.tasks:
            draw_weights(self.trainer.tasks, self.trainer.history, output_directory)

    @staticmethod
    def overview(arms: Mapping[str, Mapping[int, Path]], output_directory: Path) -> None:
        from .figures import draw_costs

        draw_costs(arms, output_directory)

    def state_dict(self) -> dict[str, Any]:
        return self.trainer.state_dict() if self.trainer else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.trainer:
            self.trainer.load_state_dict(state)
