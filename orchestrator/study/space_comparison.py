"""Compares two versions of a search space."""

from collections.abc import Hashable

from orchestrator.study.space import Parameter, Space, to_match_key


def find_changed_parameters(old: Space, new: Space) -> tuple[Parameter, ...]:
    """Return the parameters of `old` that have another range in `new`."""
    return tuple(
        parameter
        for parameter in old.parameters
        if new.parameters_by_key.get(parameter.key, parameter).range_description
        != parameter.range_description
    )


def has_same_structure(old: Space, new: Space) -> bool:
    """Whether both spaces search the same keys at every point that lies within the ranges of both.

    A conditional key may therefore be added or removed together with the choices that activate it.
    """
    return _restrict_conditions(old, new) == _restrict_conditions(new, old)


def _restrict_conditions(space: Space, other: Space) -> dict[str, dict[str, set[Hashable]]]:
    """Return the `when` of each key that can be active within the ranges of `other`."""
    conditions_by_key: dict[str, dict[str, set[Hashable]]] = {}
    for parameter in space.parameters:
        conditions = {
            key: {to_match_key(value) for value in values if other.is_within_ranges({key: value})}
            for key, values in parameter.when.items()
        }
        if all(key in conditions_by_key and values for key, values in conditions.items()):
            conditions_by_key[parameter.key] = conditions
    return conditions_by_key


def is_subrange(inner: Parameter, outer: Parameter) -> bool:
    if inner.size is None:
        return outer.size is None and outer.low <= inner.low and inner.high <= outer.high
    # Between two numeric ranges, the bounds and one step decide.
    indices = (
        range(inner.size) if "choice" in (inner.kind, outer.kind) else (0, 1 % inner.size, inner.size - 1)
    )
    return all(outer.has_value(inner.get_value(index)) for index in indices)
