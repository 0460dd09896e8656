"""The `tarot` section of the config."""

import re

from pydantic import Field, PositiveInt

from orchestrator import ConfigError, nearest_hint

from ...common.settings import Settings
from ..graph.settings import LANE_STEP_TYPES

RANDOM_TASK = "random"  # a control task: random pairs with random labels
MAX_PATH_LENGTH = 32


class TarotSettings(Settings):
    paths: list[str] = Field(default=["SSSS", "SSSSSSSS", "SLSS", "SRSS", "SSPP", "PPSS"])
    without: str | None = None  # preprocessed but not trained on, so that arms share one cache entry
    positives: PositiveInt = 16
    width: PositiveInt | None = None

    def check_constraints(self) -> None:
        for path in self.paths:
            if path != RANDOM_TASK and not re.fullmatch(f"[{LANE_STEP_TYPES}]{{1,{MAX_PATH_LENGTH}}}", path):
                rule = (
                    f"1 to {MAX_PATH_LENGTH} of the letters {', '.join(LANE_STEP_TYPES)}, or '{RANDOM_TASK}'"
                )
                raise ConfigError("paths", f"each path must be {rule}, got {path!r}.")
            if self.paths.count(path) > 1:
                raise ConfigError("paths", f"duplicate path {path!r}.")
        if self.without is not None and self.without not in self.paths:
            hint = nearest_hint(self.without, self.paths)
            raise ConfigError("without", f"{self.without!r} is not in tarot.paths. {hint}")

    @property
    def preprocessed_paths(self) -> list[str]:
        return [path for path in self.paths if path != RANDOM_TASK]

    @property
    def tasks(self) -> list[str]:
        return [path for path in self.paths if path != self.without]
