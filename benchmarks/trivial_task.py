"""A task that trains nothing, so that only the orchestration is timed."""

from typing import Any

SPACE = {name: {"low": -3.0, "high": 3.0} for name in ("x", "y", "z", "u", "v")}


class Trivial:
    def __init__(self, config: dict[str, Any], context: Any) -> None:
        self.config = config

    def train_epoch(self) -> None:
        pass

    def evaluate(self, split: str) -> dict[str, float]:
        return {"loss": sum(self.config.get(name, 0) ** 2 for name in SPACE)}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
