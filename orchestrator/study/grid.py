"""The grid of arms that `vary` generates: one for each combination of the varied values."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product, takewhile
from typing import Any

from orchestrator.base.config_values import (
    format_value,
    is_within_key,
    iter_leaves,
    merge_values,
    nest_value,
    to_canonical_json,
)
from orchestrator.study.model import Cell, Study, format_cell_id
from orchestrator.study.schema import Budget

type Vary = Mapping[str, Sequence[Any]]


def iter_grid(vary: Vary) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name of each arm and its value of each key. The last key varies fastest."""
    for combination in product(*vary.values()) if vary else ():
        values = dict(zip(vary, combination, strict=True))
        yield ",".join(f"{key}={format_value(value)}" for key, value in values.items()), values


def get_varied_values(study: Study) -> Vary:
    return _infer_varied_values(study) if study.vary is None else study.vary


def _infer_varied_values(study: Study) -> Vary:
    """Return {} unless the first arms form a full grid, and differ only in the values in their names."""
    keys = list(_parse_arm_name(study.arms[0]))
    arms = list(takewhile(lambda arm: list(_parse_arm_name(arm)) == keys, study.arms))
    values_by_text: dict[str, dict[str, Any]] = {key: {} for key in keys}
    for dataset in study.datasets:
        cells = [study.cells_by_id[format_cell_id(arm, dataset)] for arm in arms]
        if len({_serialize_other_settings(cell, keys) for cell in cells}) > 1:
            return {}
        for cell in cells:
            for key, text in _parse_arm_name(cell.arm).items():
                if not (values := _match_config_value(cell, key, text)):
                    return {}
                values_by_text[key][text] = values[0]
    vary = {key: list(values.values()) for key, values in values_by_text.items()}
    is_full_grid = math.prod(map(len, vary.values())) == len(arms) and list(dict(iter_grid(vary))) == arms
    return vary if is_full_grid else {}


def _parse_arm_name(arm: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in re.split(r",(?=[^,=]+=)", arm))


def _serialize_other_settings(cell: Cell, keys: Sequence[str]) -> str:
    config = {
        name: value
        for name, value in iter_leaves(cell.config)
        if not any(is_within_key(name, key) for key in keys)
    }
    return to_canonical_json([config, cell.reuse, cell.model_dump(include=set(Budget.model_fields))])


def _match_config_value(cell: Cell, key: str, text: str) -> list[Any]:
    """Return the values that are formatted as `text`, and that `cell` already has at `key`."""
    candidates = [text]
    with suppress(ValueError):
        candidates.append(json.loads(text))
    config = to_canonical_json(cell.config)
    return [
        value
        for value in candidates
        if to_canonical_json(merge_values(cell.config, nest_value(key, value))) == config
    ]
