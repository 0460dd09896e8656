"""Consistency of the key tables in docs/reference/study.md with the schema."""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple, get_args, get_origin

import pytest
from pydantic import BaseModel

from orchestrator.study.schema import ArmLayer, Layer, ParameterEntry, StudyFile
from orchestrator.study.yaml_reader import parse_yaml

REFERENCE_PATH = Path(__file__).parents[2] / "docs/reference/study.md"
KEY_TABLE_PATTERN = re.compile(r"\| Key \| Type \| Default \| Description \|\n[-|]+\n((?:\|.*\n)+)")
NAME_PLACEHOLDERS = {
    "published_results": "<metric>",
    "arms": "<arm>",
    "datasets": "<dataset>",
    "profiles": "<profile>",
}


class KeyRow(NamedTuple):
    key: str
    type_name: str
    default: str
    description: str


def read_key_rows():
    tables = KEY_TABLE_PATTERN.findall(REFERENCE_PATH.read_text())
    rows = [KeyRow(*map(str.strip, line.strip("|").split("|"))) for line in "".join(tables).splitlines()]
    return [row._replace(key=row.key.strip("`")) for row in rows]


def find_nested_model(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_nested_model, get_args(annotation))), None)


def collect_schema_fields():
    """Return the fields by dotted path. A model used at several paths is listed at the shortest one."""
    fields, visited_models = {}, set()
    queue = deque([("", StudyFile), ("space.<key>.", ParameterEntry)])
    while queue:
        prefix, model = queue.popleft()
        if model in visited_models:
            continue
        visited_models.add(model)
        for name, field in model.model_fields.items():
            if model is ArmLayer and name in Layer.model_fields:  # as for a dataset
                continue
            fields[prefix + name] = field
            if nested_model := find_nested_model(field.annotation):
                placeholder = f"{NAME_PLACEHOLDERS[name]}." if get_origin(field.annotation) is dict else ""
                queue.append((f"{prefix}{name}.{placeholder}", nested_model))
    return fields


def is_inherited_key(key):
    section, *_, name = key.split(".") if "." in key else ("", key)
    return section == "profiles" or (section in ("arms", "datasets") and name in Layer.model_fields)


KEY_ROWS = read_key_rows()
SCHEMA_FIELDS = collect_schema_fields()


def test_reference_lists_each_schema_key_exactly_once():
    assert sorted(row.key for row in KEY_ROWS) == sorted(SCHEMA_FIELDS)


@pytest.mark.parametrize(
    "row", [row for row in KEY_ROWS if row.key in SCHEMA_FIELDS], ids=lambda row: row.key
)
def test_documented_default_matches_schema(row):
    field = SCHEMA_FIELDS[row.key]
    if is_inherited_key(row.key):
        assert row.default == "inherited"
        return
    if field.is_required():
        assert row.default == "required"
        return
    expected = field.get_default(call_default_factory=True)
    if literal_match := re.fullmatch(r"`([^`]+)`", row.default):
        actual = parse_yaml(literal_match[1], str).to_python()
        if isinstance(expected, BaseModel):
            actual = type(expected).model_validate(actual)
        assert actual == expected and isinstance(actual, bool) == isinstance(expected, bool)
    else:
        # Only a default of None may be described in prose.
        assert expected is None and row.default not in ("", "required", "inherited")


def test_each_key_has_type_and_description():
    incomplete_keys = [
        row.key for row in KEY_ROWS if not (row.type_name and re.fullmatch(r"[A-Z].*\.", row.description))
    ]
    assert incomplete_keys == []
