"""The public types of the task API. A task does not have to import them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Split = Literal["val", "test"]


class DecisionCache(Protocol):
    """Call `choose` once for a hardware-dependent decision, and return the stored result on later calls.

    The result must be JSON-serializable. It is shared by the entire run or, if `per_config` is true, by
    every phase of one configuration of one arm.
    """

    def __call__(self, name: str, choose: Callable[[], Any], *, per_config: bool = False) -> Any: ...


def _decide_without_cache(name: str, choose: Callable[[], Any], *, per_config: bool = False) -> Any:
    return choose()


@dataclass(frozen=True)
class Context:
    """The runtime settings that a task receives in addition to its config."""

    seed: int
    device: str  # "cpu" or "cuda"
    threads: int
    epochs: int  # the total epoch budget, for learning rate schedules
    objective: str  # the name of the only metric that validation is required to report
    folder: Path  # the output directory of this trial
    cache: Path  # a directory for preprocessed data, shared by all trials of the run
    gpu_share: float = 0.0  # the fraction of the GPU allocated to this trial
    decide: DecisionCache = _decide_without_cache


class Task(Protocol):
    """One training run. See docs/guides/tasks.md for the optional static hooks."""

    def __init__(self, config: dict[str, Any], context: Context) -> None: ...
    def train_epoch(self) -> Mapping[str, float] | None: ...
    def evaluate(self, split: Split) -> Mapping[str, float]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class ConfigError(ValueError):
    """Raised by a task's `validate`. `key` is the dotted config path, used to report the source line."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"
