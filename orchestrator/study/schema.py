"""Pydantic models of the study file: its keys, their types and their defaults."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    model_validator,
)

from orchestrator.base.config_values import FrozenModel, format_value
from orchestrator.base.metrics import EPOCH_DECIMALS, normalize_epoch
from orchestrator.study import limits

SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
MIN_RESOURCE_AMOUNT, MAX_RESOURCE_AMOUNT = 0.01, 1e6


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {format_value(value)}")
    return value


def _to_lowercase(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return _reject_boolean(value)
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", value.lower())):
        raise ValueError(f"expected a number of seconds or a duration such as 90s, 10m or 2h, got '{value}'")
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


def _validate_resource_amount(value: float) -> float:
    if (value > 1 and value != int(value)) or 0 < value < MIN_RESOURCE_AMOUNT:
        raise ValueError(f"expected an integer or a fraction from 0.01 to 1, got {value:g}")
    return value


def _parse_gpu_request(value: Any) -> Any:
    if _to_lowercase(value) == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_RESOURCE_AMOUNT:
        raise ValueError(f"expected auto or a number of GPUs such as 0, 0.25 or 1, got {format_value(value)}")
    return _validate_resource_amount(value)


# A bound must precede every validator, or pydantic omits it from the JSON Schema's keywords.
NOT_BOOLEAN = BeforeValidator(_reject_boolean)
EpochCount = Annotated[int, Field(ge=1, le=limits.MAX_EPOCHS), NOT_BOOLEAN]
EpochInterval = Annotated[
    float,
    Field(ge=10**-EPOCH_DECIMALS, le=limits.MAX_EPOCHS),
    NOT_BOOLEAN,
    AfterValidator(normalize_epoch),
    PlainSerializer(normalize_epoch),
]
SeedCount = Annotated[int, Field(ge=1, le=limits.MAX_SEEDS), NOT_BOOLEAN]
TrialCount = Annotated[int, Field(ge=1, le=limits.MAX_TRIALS), NOT_BOOLEAN]
Mode = Annotated[Literal["min", "max"], BeforeValidator(_to_lowercase)]
Sampler = Annotated[Literal["auto", "tpe", "random", "grid"], BeforeValidator(_to_lowercase)]
Pruner = Annotated[Literal["median", "halving", "none"], BeforeValidator(_to_lowercase)]
Retention = Annotated[Literal["all", "selected"], BeforeValidator(_to_lowercase)]
Name = Annotated[str, Field(min_length=1)]


def _validate_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if group_count != 1:
        raise ValueError(f"needs one group to capture the number, as in 'loss: (\\S+)', got {group_count}")
    return pattern


def _parse_command(value: Any) -> Any:
    if isinstance(value, list) and value and not any(isinstance(argument, dict | list) for argument in value):
        return [format_value(argument) for argument in value]
    if not isinstance(value, str):
        raise ValueError(
            "expected a command string, or a list of arguments with each {placeholder} in quotes"
        )
    return value


CommandLine = Annotated[str | list[str], BeforeValidator(_parse_command)]
ArgumentStyle = Annotated[Literal["argparse", "equals", "hydra"], BeforeValidator(_to_lowercase)]


class Command(FrozenModel):
    """A task that is an external training script."""

    command: CommandLine
    test: CommandLine | None = None
    style: ArgumentStyle = "argparse"
    patterns: dict[str, Annotated[str, AfterValidator(_validate_pattern)]] = Field(default_factory=dict)
    test_metrics: Annotated[list[Name], BeforeValidator(_wrap_string_in_list)] = Field(default_factory=list)
    resumes: bool = False
    first_epoch: Annotated[int, Field(ge=0, le=1), NOT_BOOLEAN] | None = None

    @model_validator(mode="after")
    def _validate_test_options(self) -> Command:
        if self.test and self.test_metrics:
            raise ValueError("specify either 'test' or 'test_metrics', not both")
        return self


NAMED_TASK_TAG, COMMAND_TASK_TAG = "[named]", "[command]"
Task = Annotated[
    Annotated[Name, Tag(NAMED_TASK_TAG)] | Annotated[Command, Tag(COMMAND_TASK_TAG)],
    Discriminator(lambda value: COMMAND_TASK_TAG if isinstance(value, dict | Command) else NAMED_TASK_TAG),
]


class Objective(FrozenModel):
    metric: Name
    mode: Mode

    def compute_loss(self, score: float) -> float:
        """Return `score`, negated if `mode` is max, so that lower is better."""
        return score if self.mode == "min" else -score


class Search(FrozenModel):
    trials: TrialCount = 16
    replicates: SeedCount = 1
    sampler: Sampler = "auto"
    pruner: Pruner = "median"
    parallel: TrialCount = 4
    grace: EpochInterval | None = None


class Select(FrozenModel):
    top: TrialCount = 2
    seeds: SeedCount = 2


class Final(FrozenModel):
    seeds: SeedCount = 5


class Resources(FrozenModel):
    cpu: Annotated[
        float,
        Field(gt=0, le=MAX_RESOURCE_AMOUNT),
        NOT_BOOLEAN,
        AfterValidator(_validate_resource_amount),
    ] = 1.0
    gpu: Annotated[float | Literal["auto"], BeforeValidator(_parse_gpu_request)] = "auto"


def get_thread_count(cpu: float) -> int:
    return max(1, int(cpu))


class Report(FrozenModel):
    baseline: Name | None = None
    metrics: dict[str, Mode] = Field(default_factory=dict)
    average: bool = False
    show_delta: bool = False
    equivalence_margin: dict[Name, Annotated[float, Field(gt=0, allow_inf_nan=False), NOT_BOOLEAN]] = Field(
        default_factory=dict
    )
    comparison_family: Annotated[list[Name], BeforeValidator(_wrap_string_in_list)] = Field(
        default_factory=list
    )
    latex_labels: dict[str, str] = Field(default_factory=dict)


class ParameterEntry(FrozenModel):
    choices: list[Any] | None = None
    low: Any = None
    high: Any = None
    step: Any = None
    log: bool = False
    when: dict[Any, Any] = Field(default_factory=dict)


class Budget(FrozenModel):
    """The training, search and resource limits that the study, a dataset or an arm sets."""

    epochs: EpochCount = 1
    patience: EpochInterval | None = None
    timeout: Annotated[float, Field(gt=0, le=1e8), BeforeValidator(parse_duration)] | None = None
    search: Search = Field(default_factory=Search)
    resources: Resources = Field(default_factory=Resources)


class Layer(Budget):
    config: dict[Any, Any] = Field(default_factory=dict)
    space: dict[str, Any] = Field(default_factory=dict)


class PublishedScore(FrozenModel):
    mean: Annotated[float, Field(allow_inf_nan=False), NOT_BOOLEAN]
    std: Annotated[float, Field(ge=0, allow_inf_nan=False), NOT_BOOLEAN] | None = None


def _wrap_number_as_mean(value: Any) -> Any:
    return value if isinstance(value, dict | PublishedScore) else {"mean": value}


class ArmLayer(Layer):
    published_results: dict[
        Name,
        Annotated[
            PublishedScore,
            BeforeValidator(_wrap_number_as_mean, json_schema_input_type=float | PublishedScore),
        ],
    ] = Field(default_factory=dict)


class Arm(ArmLayer):
    reuse: Name | None = None
    citation_key: Annotated[str, Field(pattern=r"^[A-Za-z0-9_:.+/-]+$")] | None = None
    datasets: dict[Name, ArmLayer] = Field(default_factory=dict)


class Profile(Layer):
    name: Name | None = None
    task: Task
    objective: Objective
    seed: Annotated[int, Field(ge=0, lt=2**32), NOT_BOOLEAN] = 0
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    arms: dict[Name, Arm] = Field(default_factory=dict)
    datasets: dict[Name, Layer] = Field(default_factory=dict)
    select: Select | None = None
    final: Final = Field(default_factory=Final)
    report: Report = Field(default_factory=Report)
    retention: Retention = "all"
    watch: Annotated[list[Name], BeforeValidator(_wrap_string_in_list)] = Field(default_factory=list)
    watch_exclude: Annotated[list[Name], BeforeValidator(_wrap_string_in_list)] = Field(default_factory=list)


class StudyFile(Profile):
    profiles: dict[Name, Profile] = Field(default_factory=dict)
