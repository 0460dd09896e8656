"""Validation of nodes against the schema, and conversion of pydantic errors to InputErrors."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.base.config_values import format_value
from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.study.merge import strip_layer_prefix
from orchestrator.study.nodes import KeyPath, Node
from orchestrator.study.schema import COMMAND_TASK_TAG, NAMED_TASK_TAG, StudyFile

MAX_PREVIEW_LENGTH = 60


def validate_schema(node: Node, *, allow_missing: bool) -> None:
    """Reject unknown keys and invalid values.

    Pass `allow_missing=True` for an overlay, or for a file before its overlays, which may omit required keys.
    """
    if not node.is_mapping:
        actual = "an empty document" if node.value is None else _format_preview(node.to_python())
        raise node.build_error((), f"expected a mapping with at least 'task' and 'objective', got {actual}.")
    try:
        StudyFile.model_validate(_strip_nulls(node, ()))
    except ValidationError as error:
        for details in _sort_errors(error):
            if not allow_missing or details["type"] != "missing":
                raise _convert_error(details, StudyFile, node, ()) from None


def parse_node[Model: BaseModel](model: type[Model], node: Node, path: KeyPath = ()) -> Model:
    try:
        return model.model_validate(_strip_nulls(node, path))
    except ValidationError as error:
        raise _convert_error(_sort_errors(error)[0], model, node, path) from None


def _strip_nulls(node: Node, path: KeyPath) -> Any:
    if not node.is_mapping:
        return node.to_python()
    local_path, _ = strip_layer_prefix(path)
    if local_path == ("config",) or local_path[-1:] == ("when",):
        return node.to_python()
    has_null = any(child.value is None for child in node.entries.values())
    field_names = _list_field_names(StudyFile, path) if has_null else []
    return {
        key: _strip_nulls(child, (*path, key))
        for key, child in node.entries.items()
        # An unknown key is an error even if its value is null.
        if child.value is not None or (field_names and key not in field_names)
    }


def _sort_errors(error: ValidationError) -> list[ErrorDetails]:
    # A misspelled required key also produces a "missing" error, so unknown keys are reported first.
    return sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def _convert_error(details: ErrorDetails, model: type[BaseModel], node: Node, prefix: KeyPath) -> InputError:
    path = tuple(
        str(segment)
        for segment in details["loc"]
        if segment not in ("[key]", NAMED_TASK_TAG, COMMAND_TASK_TAG)
    )
    actual = details["input"]
    match details["type"]:
        case "extra_forbidden":
            message = f"unknown key. {_format_key_hint(model, path)}"
        case "missing":
            example = ", such as {metric: loss, mode: min}" if path == ("objective",) else ""
            message = f"required{example}."
        case "literal_error":
            allowed_values = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            message = f"invalid value {_format_preview(actual)}. {nearest_hint(actual, allowed_values)}"
        case "value_error":
            message = f"{details['ctx']['error']}."
        case "model_type" | "dict_type":
            field_names = _list_field_names(model, path)
            keys_suffix = f" (keys: {', '.join(field_names)})" if field_names else ""
            message = f"expected a mapping{keys_suffix}, got {_format_preview(actual)}."
        case "less_than_equal":
            message = f"{_format_preview(actual)} exceeds the limit of {int(details['ctx']['le']):,}."
        case _:
            message = f"{details['msg'].replace('Input should', 'must')}, got {_format_preview(actual)}."
    return node.find_nearest(path).build_error((*prefix, *path), message)


def _format_key_hint(model: type[BaseModel], path: KeyPath) -> str:
    key, field_names = path[-1], _list_field_names(model, path[:-1])
    parent_keys = [
        name
        for name in field_names
        if key in _list_field_names(model, (*path[:-1], name)) and name != "profiles"
    ]
    if parent_keys:
        return f"Move it under {' or '.join(map(repr, parent_keys))}."
    if "." in key and "config" in field_names and key.split(".")[0] not in field_names:
        return "Move a task setting under 'config' or 'space'."
    return nearest_hint(key, field_names)


def _list_field_names(annotation: Any, path: KeyPath) -> list[str]:
    """Return the field names of the model at `path`, or [] if the keys at `path` are user-defined."""
    for candidate_type in _iter_nested_types(annotation):
        if get_origin(candidate_type) is dict:
            return _list_field_names(get_args(candidate_type)[1], path[1:]) if path else []
        if isinstance(candidate_type, type) and issubclass(candidate_type, BaseModel):
            if not path:
                return list(candidate_type.model_fields)
            if path[0] in candidate_type.model_fields:
                return _list_field_names(candidate_type.model_fields[path[0]].annotation, path[1:])
    return []


def _iter_nested_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) is not dict:
        for type_argument in get_args(annotation):
            yield from _iter_nested_types(type_argument)


def _format_preview(value: Any) -> str:
    text = f"'{value}'" if isinstance(value, str) else format_value(value)
    return text if len(text) <= MAX_PREVIEW_LENGTH else f"{text[: MAX_PREVIEW_LENGTH - 3]}..."
