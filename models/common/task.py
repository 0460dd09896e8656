"""The set-up and the hooks that the `trajectory` and `driving` tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from orchestrator import Context, nearest_hint


class DataSettings(Protocol):
    def files(self) -> list[Path]: ...


class TaskConfig(Protocol):
    @property
    def data(self) -> DataSettings: ...


class BaseTask[ConfigT: TaskConfig](ABC):
    def __init__(
        self, config: ConfigT, context: Context, metrics: Collection[str], cheap_metrics: Collection[str]
    ) -> None:
        """Validation runs after every epoch, so it computes only the objective and `cheap_metrics`."""
        if context.objective not in metrics:
            hint = nearest_hint(context.objective, metrics)
            raise ValueError(
                f"objective: this model and dataset have no metric '{context.objective}'. {hint}"
            )
        self.config = config
        self.metrics = {
            "val": {context.objective, *cheap_metrics}.intersection(metrics),
            "test": set(metrics),
        }
        self.output_directory = context.folder
        self.device = torch.device(context.device)

    @staticmethod
    @abstractmethod
    def parse_config(config: Mapping[str, Any]) -> ConfigT: ...

    @classmethod
    def validate(cls, config: dict[str, Any]) -> None:
        cls.parse_config(config)

    @classmethod
    def data_files(cls, config: dict[str, Any]) -> list[Path]:
        return cls.parse_config(config).data.files()
