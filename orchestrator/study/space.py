"""The search space: conditional parameters, and the counting and enumeration of points."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any, Literal

from orchestrator.base.config_values import FrozenModel, Params, Value, format_value, to_canonical_json


def to_match_key(value: Any) -> Hashable:
    """Return the key by which a condition compares `value`: 1 equals 1.0, but a boolean equals no number."""
    if isinstance(value, list):
        return tuple(map(to_match_key, value))
    if isinstance(value, dict):
        return frozenset((key, to_match_key(item)) for key, item in value.items())
    is_special = isinstance(value, bool) or (isinstance(value, float) and math.isnan(value))
    return repr(value).encode() if is_special else value


class Parameter(FrozenModel):
    key: str
    kind: Literal["choice", "integer", "float"]
    choices: list[Value] = []  # noqa: RUF012
    low: int | float = 0
    high: int | float = 0
    step: int | float | None = None
    log: bool = False
    when: dict[str, list[Value]] = {}  # noqa: RUF012

    @cached_property
    def size(self) -> int | None:
        """The number of values, or None for a continuous range."""
        if self.kind == "choice":
            return len(self.choices)
        if self.low == self.high:
            return 1
        if self.kind == "float" and self.step is None:
            return None
        return int((_to_decimal(self.high) - _to_decimal(self.low)) / _to_decimal(self.step or 1)) + 1

    def get_value(self, index: int) -> Any:
        if self.kind == "choice":
            return self.choices[index]
        if self.kind == "integer":
            return self.low + index * (self.step or 1)
        return float(_to_decimal(self.low) + index * _to_decimal(self.step or 1))

    def find_index(self, value: Any) -> int | None:
        """Return the index of `value` in a finite parameter, or None if the parameter lacks that value."""
        if self.kind == "choice":
            return self._choice_indices.get(to_canonical_json(value))
        if not self.contains(value):
            return None
        index = round((value - self.low) / (self.step or 1))
        return index if self.get_value(index) == value else None

    def contains(self, value: Any) -> bool:
        return (
            isinstance(value, int | float) and not isinstance(value, bool) and self.low <= value <= self.high
        )

    def has_value(self, value: Any) -> bool:
        """Whether a search can suggest `value`. The type counts, since a task may treat 1 and 1.0 apart."""
        if self.kind == "choice":
            return self.find_index(value) is not None
        if not isinstance(value, int if self.kind == "integer" else float):
            return False
        return self.contains(value) and (self.size is None or self.find_index(value) is not None)

    @cached_property
    def _choice_indices(self) -> dict[str, int]:
        return {to_canonical_json(choice): index for index, choice in enumerate(self.choices)}

    def iter_examples(self) -> list[Any]:
        """Return every choice, or both bounds of a range."""
        if self.kind == "choice":
            return self.choices
        bounds = [self.get_value(0), self.high if self.size is None else self.get_value(self.size - 1)]
        return bounds[: self.size]

    def filter_values(self, values: list[Any]) -> list[Any]:
        """Return the values of a finite parameter that match one of `values`, in the parameter's order."""
        if self.kind == "choice":
            indices = {
                index for value in values for index in self._match_indices.get(to_match_key(value), ())
            }
        else:
            indices = {index for value in values if (index := self.find_index(value)) is not None}
        return [self.get_value(index) for index in sorted(indices)]

    @cached_property
    def _match_indices(self) -> dict[Hashable, list[int]]:
        indices = defaultdict(list)
        for index, choice in enumerate(self.choices):
            indices[to_match_key(choice)].append(index)
        return indices

    @cached_property
    def has_mapping_choice(self) -> bool:
        return any(isinstance(choice, dict) for choice in self.choices)

    @cached_property
    def match_keys(self) -> dict[str, set[Hashable]]:
        """`when`, with each value as its match key."""
        return {key: set(map(to_match_key, values)) for key, values in self.when.items()}

    def is_active(self, params: Params) -> bool:
        return not self.when or all(
            key in params and to_match_key(params[key]) in match_keys
            for key, match_keys in self.match_keys.items()
        )

    @cached_property
    def range_description(self) -> str:
        if self.kind == "choice":
            return f"choice of {format_value(self.choices)}"
        suffix = ", log scale" if self.log else f", step {self.step}" if self.step else ""
        return f"{self.kind} from {self.low} to {self.high}{suffix}"

    @cached_property
    def description(self) -> str:
        conditions = " and ".join(
            f"{key} in {format_value(allowed_values)}" for key, allowed_values in self.when.items()
        )
        return f"{self.range_description}, when {conditions}" if conditions else self.range_description


def _to_decimal(number: float) -> Decimal:
    return Decimal(repr(number))


class SpaceRevision(FrozenModel):
    """A change of ranges during a run, and the trials with which one search continued."""

    earlier_parameters: tuple[Parameter, ...]  # those whose range was changed; only replicate 0 lists them
    kept_numbers: tuple[int, ...]  # the trials whose records remained valid
    pending_params: dict[int, Params]  # by number, the trials that remained valid but had to be trained
    first_number: int  # of the trials that are suggested afterwards; no number is used twice
    excluded_count: int  # the finished trials that lay outside the new ranges
    replicate: int = 0

    @cached_property
    def inherited_indices(self) -> dict[int, int]:
        """The index in the search order of each trial from before the change, by number."""
        return {number: index for index, number in enumerate([*self.kept_numbers, *self.pending_params])}

    def find_trial_index(self, number: int) -> int | None:
        """Return the index of a trial in the search order, or None if the change has removed the trial."""
        if number < self.first_number:
            return self.inherited_indices.get(number)
        return len(self.inherited_indices) + number - self.first_number

    def get_trial_number(self, index: int) -> int:
        if index < len(self.inherited_indices):
            return [*self.inherited_indices][index]
        return self.first_number + index - len(self.inherited_indices)


class Space(FrozenModel):
    parameters: tuple[Parameter, ...] = ()  # in topological order: parents precede their dependents
    revisions: tuple[SpaceRevision, ...] = ()  # oldest first; only the study of a manifest has any

    def get_last_revision(self, replicate: int) -> SpaceRevision:
        """A search without one, such as a new one, gets an empty revision, in which indices equal numbers."""
        return self._last_revisions.get(replicate) or SpaceRevision(
            earlier_parameters=(), kept_numbers=(), pending_params={}, first_number=0, excluded_count=0
        )

    @cached_property
    def _last_revisions(self) -> dict[int, SpaceRevision]:
        return {revision.replicate: revision for revision in self.revisions}

    @property
    def descriptions(self) -> dict[str, str]:
        return {parameter.key: parameter.description for parameter in self.parameters}

    def is_within_ranges(self, params: Params) -> bool:
        """Ignores a key that only one side has, as an accepted change may have added or removed it."""
        return all(item.has_value(params[item.key]) for item in self.parameters if item.key in params)

    @cached_property
    def parameters_by_key(self) -> dict[str, Parameter]:
        return {parameter.key: parameter for parameter in self.parameters}

    def build_point(self, suggest_value: Callable[[Parameter], Any]) -> Params:
        params: Params = {}
        for parameter in self.parameters:
            if parameter.is_active(params):
                params[parameter.key] = suggest_value(parameter)
        return params

    def iter_points(self, sample_value: Callable[[Parameter], Any] | None = None) -> Iterator[Params]:
        """Yield every point, with the last key varying fastest. A continuous range needs `sample_value`."""

        def extend_point(params: Params, parameter_index: int) -> Iterator[Params]:
            if parameter_index == len(self.parameters):
                yield params
            elif (parameter := self.parameters[parameter_index]).is_active(params):
                values = map(parameter.get_value, range(parameter.size or 0))
                for value in [sample_value(parameter)] if sample_value and not parameter.size else values:
                    yield from extend_point(params | {parameter.key: value}, parameter_index + 1)
            else:
                yield from extend_point(params, parameter_index + 1)

        return extend_point({}, 0)

    def iter_examples(
        self, list_values: Callable[[Parameter], list[Any]] = Parameter.iter_examples
    ) -> Iterator[Params]:
        """Yield the first point, and then points that together cover `list_values` of every parameter."""
        yield (first_point := self._complete_point({}))
        for parameter in self.parameters:
            values = list_values(parameter)
            if values and parameter.key in first_point:
                yield from (self._complete_point({parameter.key: value}) for value in values[1:])
            elif values:
                activating_params = self._find_activating_params(parameter)
                yield from (
                    self._complete_point(activating_params | {parameter.key: value}) for value in values
                )

    def _complete_point(self, params: Params) -> Params:
        """Build a point from `params`, using the first value of each parameter that it omits."""
        return self.build_point(
            lambda parameter: params[parameter.key] if parameter.key in params else parameter.get_value(0)
        )

    def _find_activating_params(self, parameter: Parameter) -> Params:
        params = {key: allowed_values[0] for key, allowed_values in parameter.when.items()}
        for ancestor in reversed(self.parameters):
            if ancestor.key in params:
                params = {key: allowed_values[0] for key, allowed_values in ancestor.when.items()} | params
        return params

    def find_connected_components(self) -> list[list[Parameter]]:
        """Partition the parameters into the connected components of the graph of `when` conditions."""
        components: dict[str, list[Parameter]] = {}  # by the key of the last member
        last_keys: dict[str, str] = {}
        for parameter in self.parameters:
            parent_keys = dict.fromkeys(last_keys[key] for key in parameter.when)
            members = [*chain.from_iterable(map(components.pop, parent_keys)), parameter]
            components[parameter.key] = members
            last_keys.update(dict.fromkeys([member.key for member in members], parameter.key))
        return list(components.values())

    @cached_property
    def size(self) -> int | None:
        """The number of points, or None if a range is continuous."""
        return self.count_points(lambda _: None)

    def count_points(self, count_steps: Callable[[int], None]) -> int | None:
        """Return `size`. Linked conditions can take exponential time, which `count_steps` may limit."""
        counts = [_count_points(component, count_steps) for component in self.find_connected_components()]
        return None if None in counts else math.prod(count or 0 for count in counts)


def _count_points(parameters: list[Parameter], count_steps: Callable[[int], None]) -> int | None:
    """Count the partial points by the set of later parameters that they deactivate, which is a bit mask."""
    if len(parameters) == 1:
        return parameters[0].size
    dependent_masks: Counter[str] = Counter()
    allowed_masks: dict[str, Counter[Hashable]] = defaultdict(Counter)
    for index, parameter in enumerate(parameters):
        for key, match_keys in parameter.match_keys.items():
            dependent_masks[key] |= 1 << index
            for match_key in match_keys:
                allowed_masks[key][match_key] |= 1 << index
    counts = {0: 1}
    for index, parameter in enumerate(parameters):
        bit, dependent_mask = 1 << index, dependent_masks[parameter.key]
        if parameter.size is None and any(not mask & bit for mask in counts):
            return None
        branches = Counter(dependent_mask & ~mask for mask in allowed_masks[parameter.key].values())
        if other_value_count := (parameter.size or 0) - branches.total():
            branches[dependent_mask] += other_value_count
        count_steps(len(counts) * len(branches))
        next_counts: dict[int, int] = defaultdict(int)
        for mask, count in counts.items():
            for branch_mask, value_count in [(dependent_mask, 1)] if mask & bit else branches.items():
                next_counts[(mask | branch_mask) & ~bit] += count * value_count
        counts = next_counts
    return counts[0]
