"""The syntax tree of a study: each value with its source location."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from orchestrator.base.config_values import GROUP_KEY, flatten_groups, is_group_value
from orchestrator.base.errors import InputError
from orchestrator.study import limits

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Node:
    value: Any  # dict[str, Node], list[Node] or a scalar
    location: str  # "study.yaml:12", or the option that set the value
    source_text: str | None = None  # of a scalar, unparsed, or of a list in brackets
    typed_key: bool | int | float | None = None  # this node's key in its parent, if that is not a string
    is_literal: bool = True  # False for a string or a mapping whose type no quotes or tag make explicit
    has_colon: bool = True  # False for the implicit null of `b` in {a: 1, b}

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def entries(self) -> dict[str, Node]:
        return self.value if self.is_mapping else {}

    @cached_property
    def value_count(self) -> int:
        """The number of values in the subtree. A long string or key counts as several."""
        if isinstance(self.value, list):
            return 1 + sum(node.value_count for node in self.value)
        if isinstance(self.value, str):
            return 1 + len(self.value) // limits.CHARACTERS_PER_VALUE
        return 1 + sum(
            node.value_count + len(key) // limits.CHARACTERS_PER_VALUE for key, node in self.entries.items()
        )

    def replace_value(self, value: Any) -> Node:
        return Node(value, self.location, self.source_text, self.typed_key, self.is_literal, self.has_colon)

    def get_section(self, key: str) -> dict[str, Node]:
        """Return the entries of the mapping at `key`, or {} if it is missing or not a mapping."""
        return self.entries[key].entries if key in self.entries else {}

    def to_python(self) -> Any:
        """Convert the subtree to built-in dicts, lists and scalars."""
        if self.is_mapping:
            return flatten_groups(
                {
                    key if node.typed_key is None else node.typed_key: node.to_python()
                    for key, node in self.value.items()
                }
            )
        if isinstance(self.value, list):
            return [node.to_python() for node in self.value]
        return self.value

    def to_group(self) -> Node:
        """Return a mapping that holds this value at GROUP_KEY, or this node if it is not a group's value."""
        if not is_group_value(self.value):
            return self
        return Node({GROUP_KEY: replace(self, typed_key=None)}, self.location, typed_key=self.typed_key)

    def find_nearest(self, path: Iterable[object]) -> Node:
        """Return the node at the longest prefix of `path` that exists."""
        node = self
        for segment in path:
            if str(segment) not in node.entries:
                break
            node = node.entries[str(segment)]
        return node

    def build_error(self, path: Iterable[object], message: str) -> InputError:
        key = ".".join(map(str, path))
        return InputError(f"{self.location}: {key}: {message}" if key else f"{self.location}: {message}")


def nest_node(path: Iterable[str], node: Node) -> Node:
    """Return nested mappings that hold `node` at `path`."""
    for segment in reversed(list(path)):
        node = Node({segment: node}, node.location)
    return node


def build_node(data: object, location: str) -> Node:
    """Convert a study, or a part of a study, from Python objects to nodes."""
    value_count = 0

    def convert_value(value: object, path: KeyPath, key: Any = None) -> Node:
        nonlocal value_count
        value_count += 1
        if len(path) > limits.MAX_DEPTH or value_count > limits.MAX_VALUES:
            raise InputError(
                f"{location}: exceeds the limit of {limits.MAX_DEPTH} nesting levels or "
                f"{limits.MAX_VALUES:,} values."
            )
        typed_key = key if isinstance(key, int | float) else None
        if isinstance(value, Mapping):
            value = {str(name): convert_value(item, (*path, str(name)), name) for name, item in value.items()}
        elif isinstance(value, list | tuple | range):
            value = [convert_value(item, (*path, str(index))) for index, item in enumerate(value)]
        elif isinstance(value, str | os.PathLike):
            value = str(os.fspath(value))
        elif isinstance(value, Real) and not isinstance(value, bool):
            value = int(value) if isinstance(value, Integral) else float(value)
        elif value is not None and not isinstance(value, bool):
            message = f"expected a string, number, boolean, list or mapping, got {type(value).__name__}."
            raise Node(None, location).build_error(path, message)
        return Node(value, location, typed_key=typed_key, is_literal=not isinstance(value, dict))

    return convert_value(data, ())
