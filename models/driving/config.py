"""Parsing and validation of the task's config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt

from orchestrator import ConfigError, nearest_hint

from ..common.optimizer import OptimizerSettings
from ..common.settings import Settings, parse_named_section, parse_section
from .cache.preprocessing import PreprocessingConfig
from .constant_velocity import ConstantVelocitySettings
from .data.readers import READERS
from .data.source import DrivingSource
from .data.towns import Towns
from .forecaster import ModelSettings
from .graph.settings import GraphSettings
from .hgt import HgtSettings
from .tarot.settings import TarotSettings
from .weighting import WEIGHTINGS, WeightingSettings
from .weighting.fixed import FixedSettings

DATASETS: dict[str, type[DrivingSource]] = {"towns": Towns, **READERS}
MODELS: dict[str, type[ModelSettings]] = {"constant_velocity": ConstantVelocitySettings, "hgt": HgtSettings}
SECTIONS = ["data", "graph", "model", "tarot", "weighting", "optimizer"]


class RunSettings(Settings):
    """The top-level keys that are not sections."""

    batch_size: PositiveInt = 32
    scenes_per_epoch: PositiveInt | None = None


@dataclass(frozen=True)
class DrivingConfig:
    run: RunSettings
    data: DrivingSource
    graph: GraphSettings
    model: ModelSettings
    tarot: TarotSettings
    weighting: WeightingSettings
    optimizer: OptimizerSettings

    @property
    def preprocessing(self) -> PreprocessingConfig:
        return PreprocessingConfig(self.data, self.graph, self.tarot.preprocessed_paths)

    @property
    def trained_tasks(self) -> list[str]:
        return self.tarot.tasks if isinstance(self.model, HgtSettings) and self.weighting.uses_tarot else []


def _migrate_model_section(section: object) -> object:
    """Drop `kernels`, which the configs in run directories of release 0.1.0 may hold."""
    if isinstance(section, Mapping):
        return {key: value for key, value in section.items() if key != "kernels"}
    return section


def parse_config(config: Mapping[str, Any], *, check_data: bool = True) -> DrivingConfig:
    """If `check_data` is false, skip the constraints of the `data` section, which read the dataset."""
    parsed = DrivingConfig(
        run=parse_section(RunSettings, config, ignored_keys=SECTIONS),
        data=parse_named_section(DATASETS, config.get("data"), "data", check_constraints=check_data),
        graph=parse_section(GraphSettings, config.get("graph"), "graph"),
        model=parse_named_section(MODELS, _migrate_model_section(config.get("model")), "model"),
        tarot=parse_section(TarotSettings, config.get("tarot"), "tarot"),
        weighting=parse_named_section(WEIGHTINGS, config.get("weighting") or {"name": "none"}, "weighting"),
        optimizer=parse_section(OptimizerSettings, config.get("optimizer"), "optimizer"),
    )
    for key, scene_count in parsed.run:
        if scene_count is not None and scene_count < parsed.weighting.batch_fold_count:
            raise ConfigError(
                key,
                f"must be at least weighting.folds ({parsed.weighting.batch_fold_count}), got {scene_count}.",
            )
    for path in parsed.weighting.weights if isinstance(parsed.weighting, FixedSettings) else ():
        if path not in parsed.tarot.paths:
            hint = nearest_hint(path, parsed.tarot.paths)
            raise ConfigError(f"weighting.weights.{path}", f"is not in tarot.paths. {hint}")
    return parsed
