"""Parsing and validation of the task's config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PositiveInt

from ..common.optimizer import OptimizerSettings
from ..common.settings import Settings, parse_named_section, parse_section
from .data.source import DataSource
from .forecaster import ModelSettings
from .registry import DATASETS, MODELS

DEFAULT_BATCH_SIZE = 128


class RunSettings(Settings):
    """The top-level keys that are not sections."""

    batch_size: PositiveInt | Literal["auto"] = DEFAULT_BATCH_SIZE
    scenes_per_epoch: PositiveInt | None = None
    precision: Literal["auto", "float32", "bf16"] = "auto"


@dataclass(frozen=True)
class TrajectoryConfig:
    run: RunSettings
    data: DataSource
    model: ModelSettings
    optimizer: OptimizerSettings


def parse_config(config: Mapping[str, Any]) -> TrajectoryConfig:
    return TrajectoryConfig(
        run=parse_section(RunSettings, config, ignored_keys=["data", "model", "optimizer"]),
        data=parse_named_section(DATASETS, config.get("data"), "data"),
        model=parse_named_section(MODELS, config.get("model"), "model"),
        optimizer=parse_section(OptimizerSettings, config.get("optimizer"), "optimizer"),
    )
