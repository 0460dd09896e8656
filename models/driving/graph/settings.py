"""The `graph` section of the config, and the relation types that it defines."""

from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat

from orchestrator import ConfigError

from ...common.settings import Settings

LANE, AGENT = NODE_TYPES = range(2)
LANE_STEP_TYPES = "SPLRO"  # successor, predecessor, left, right, oncoming


class Relation(NamedTuple):
    name: str
    source: int
    target: int


class GraphSettings(Settings):
    radius: PositiveFloat = 50.0
    ahead: NonNegativeFloat = 0.0  # metres from the focal agent to the crop's centre
    shortcuts: list[Annotated[int, Field(ge=2, le=64)]] = Field(default=[2, 4])

    def check_constraints(self) -> None:
        if self.ahead >= self.radius:
            raise ConfigError(
                "ahead", f"should be less than the radius, {self.radius:g}, not {self.ahead:g}."
            )
        if len(set(self.shortcuts)) < len(self.shortcuts):
            raise ConfigError("shortcuts", f"expected distinct lengths, got {self.shortcuts}.")

    @property
    def lane_walks(self) -> list[str]:
        """The step sequence of each relation between lane segments."""
        return [*LANE_STEP_TYPES, *(step * hops for hops in self.shortcuts for step in "SP")]

    @property
    def relations(self) -> list[Relation]:
        return [
            *(Relation(walk, LANE, LANE) for walk in self.lane_walks),
            Relation("agent to lane", AGENT, LANE),
            Relation("lane to agent", LANE, AGENT),
            Relation("agent to agent", AGENT, AGENT),
        ]
