"""Merging, lookup, JSON serialization and hashing of config values.

A *group* is a key that has both a value and nested keys, such as a Hydra config group. A config holds it as
sibling entries: {"optimizer": "sgd", "optimizer.lr": 0.1}. While it is merged, it is one mapping that holds
its value at GROUP_KEY.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from itertools import accumulate
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer

# JSON supports only string keys and finite numbers, so values such as {0: 1.0} and .inf are tagged.
PAIRS_TAG, FLOAT_TAG = "$pairs", "$float"
GROUP_KEY = "\0"
CONTAINERS = (dict, list)
TYPED_KEY = re.compile(r"-?\d[\d.e+-]*|-?Infinity|true|false")


def encode_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key not in (PAIRS_TAG, FLOAT_TAG) for key in value):
            return {key: encode_value(item) for key, item in value.items()}
        return {PAIRS_TAG: encode_value(list(value.items()))}
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    return {FLOAT_TAG: repr(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    if FLOAT_TAG in value:
        return float(value[FLOAT_TAG])
    return (
        dict(_decode_value(value[PAIRS_TAG]))
        if PAIRS_TAG in value
        else {key: _decode_value(item) for key, item in value.items()}
    )


_JSON_DECODER = AfterValidator(lambda value, info: _decode_value(value) if info.mode == "json" else value)
_JSON_ENCODER = PlainSerializer(encode_value, when_used="json")
Value = Annotated[Any, _JSON_DECODER, _JSON_ENCODER]
Config = Annotated[dict[Any, Any], _JSON_DECODER, _JSON_ENCODER]
Params = dict[str, Value]  # keyed by dotted path


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied. Unlike `model_copy`, it does not copy cached properties."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


def to_canonical_json(value: Any) -> str:
    """Serialize `value` with sorted keys. Equal values give equal strings, but 1, 1.0 and true differ."""
    return json.dumps(encode_value(value), sort_keys=True)


def compute_digest(value: Any) -> str:
    return hashlib.sha256(to_canonical_json(value).encode()).hexdigest()[:12]


def format_value(value: Any) -> str:
    """Format `value` in the syntax of a study file."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def copy_value(value: Any) -> Any:
    """Return a deep copy of a config value, several times faster than `copy.deepcopy`."""
    if isinstance(value, dict):
        return {
            key: copy_value(item) if isinstance(item, CONTAINERS) else item for key, item in value.items()
        }
    return list(map(copy_value, value)) if isinstance(value, list) else value


def merge_values(base: Any, *overrides: Any, has_groups: bool = False) -> Any:
    """Merge mappings recursively and replace other values. The result shares nothing with the arguments.

    With `has_groups`, the value of a group and its nested keys do not replace each other.
    """
    if has_groups:
        return _flatten_all_groups(merge_values(*map(_nest_groups, [base, *overrides])))
    return reduce(_apply_override, overrides, copy_value(base))


def _apply_override(base: Any, override: Any) -> Any:
    """Modify `base` in place if both are mappings."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return copy_value(override)
    for key, item in [(_resolve_key(base, key), item) for key, item in override.items()]:
        base[key] = _apply_override(base.get(key), item)
    return base


def is_group_value(value: Any) -> bool:
    """Return whether a key with `value` can have nested keys. Null and false remove the nested keys."""
    return value is not None and value is not False and not isinstance(value, dict)


def _nest_groups(value: Any) -> Any:
    if not isinstance(value, dict):
        return {GROUP_KEY: value} if is_group_value(value) else value
    nested: dict[Any, Any] = {}
    for key, item in value.items():
        if isinstance(key, str) and "." in key:
            nested = _apply_override(nested, nest_value(key, _nest_groups(item)))
        else:
            nested[key] = _nest_groups(item)
    return nested


def _flatten_all_groups(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return flatten_groups(
        {key: item if key == GROUP_KEY else _flatten_all_groups(item) for key, item in value.items()}
    )


def flatten_groups(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """Replace each entry of `mapping` that has GROUP_KEY with sibling entries, the group's value first."""
    flattened = {}
    for key, item in mapping.items():
        if isinstance(item, dict) and GROUP_KEY in item:
            flattened[key] = item[GROUP_KEY]
            for nested_key, nested_item in item.items():
                if nested_key != GROUP_KEY:
                    flattened[f"{format_value(key)}.{format_value(nested_key)}"] = nested_item
        else:
            flattened[key] = item
    return flattened


def _resolve_key(mapping: Mapping[Any, Any], segment: Any) -> Any:
    """Return the key of `mapping` that the path `segment` refers to, which may be a number."""
    if segment in mapping or not (isinstance(segment, str) and TYPED_KEY.fullmatch(segment)):
        return segment
    with suppress(ValueError):
        typed_key = json.loads(segment)
        if typed_key in mapping and format_value(typed_key) == segment:
            return typed_key
    return segment


def nest_value(dotted_key: str, value: Any) -> dict[str, Any]:
    for segment in reversed(dotted_key.split(".")):
        value = {segment: value}
    return value


def is_within_key(key: str, parent_key: str) -> bool:
    """Return whether the dotted `key` equals `parent_key` or is nested in it."""
    return key == parent_key or key.startswith(f"{parent_key}.")


def list_enclosing_keys(key: str) -> list[str]:
    """Return every dotted key that `key` is within, from the outermost to `key` itself."""
    return list(accumulate(key.split("."), "{}.{}".format))


def lookup_key(config: Any, dotted_key: str) -> list[Any]:
    """Return `[value]` for the value at `dotted_key`, or [] if the key is missing."""
    if not isinstance(config, Mapping):
        return []
    if dotted_key in config:
        return [config[dotted_key]]
    segments = dotted_key.split(".")
    for length in range(len(segments), 0, -1):
        prefix = ".".join(segments[:length])
        if (key := _resolve_key(config, prefix) if length == 1 else prefix) in config:
            suffix = ".".join(segments[length:])
            return lookup_key(config[key], suffix) if length < len(segments) else [config[key]]
    return []


def iter_leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of every leaf. A nested empty mapping is a leaf."""
    stack = [(prefix, value)]
    while stack:
        path, item = stack.pop()
        if isinstance(item, dict) and (item or not path):
            stack += reversed([(f"{path}.{key}" if path else str(key), child) for key, child in item.items()])
        else:
            yield path, item


def iter_strings(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), str):
            yield item
        elif isinstance(item, (dict, list, tuple)):
            stack += item.values() if isinstance(item, dict) else item
