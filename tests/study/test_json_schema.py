"""Agreement of the JSON Schema, under a real validator, with the loader."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from orchestrator import InputError
from orchestrator.base.config_values import merge_values, nest_value
from orchestrator.study.json_schema import build_study_schema
from orchestrator.study.loader import load_study
from orchestrator.study.yaml_reader import read_file
from tests.support import BASE_STUDY

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads(build_study_schema())
VALIDATOR = Draft202012Validator(SCHEMA)
COUNT_BOUNDS = ([1, 1_000_000], [0, -5, 1_000_001, 1.5, True])
SEED_COUNT_BOUNDS = ([1, 10_000], [0, 10_001, 1.5, True])
INTERVAL_BOUNDS = ([1e-6, 0.5, 1_000_000], [0, 1e-7, -1, 1_000_001, True])
CHOICE_BOUNDS = ([[1]], [[], list(range(10_001))])
# For each key, the values at its bounds and those beyond them.
LAYER_BOUNDS = {
    "epochs": COUNT_BOUNDS,
    "patience": INTERVAL_BOUNDS,
    "timeout": ([0.001, 1e8, "2h"], [0, 1e8 + 1, True]),
    "search.trials": COUNT_BOUNDS,
    "search.parallel": COUNT_BOUNDS,
    "search.grace": INTERVAL_BOUNDS,
    "resources.cpu": ([0.01, 1, 2, 1e6], [0, 0.009, 1.5, 1e6 + 1, True]),
    "resources.gpu": ([0, 0.01, 1, 2, 1e6, "auto"], [-1, 0.009, 1.5, 1e6 + 1, True, False]),
}
BOUNDS = {
    **{
        prefix + key: bounds
        for prefix in ("", "arms.a.", "profiles.p.")
        for key, bounds in LAYER_BOUNDS.items()
    },
    "seed": ([0, 2**32 - 1], [-1, 2**32, True]),
    "select.top": COUNT_BOUNDS,
    "select.seeds": SEED_COUNT_BOUNDS,
    "final.seeds": SEED_COUNT_BOUNDS,
    "task.first_epoch": ([0, 1], [-1, 2, True]),
    "name": (["a"], [""]),
    "space.x.low": ([-1e15], [-2e15, "a"]),
    "space.x.high": ([1e15], [2e15, True]),
    "space.x.step": ([0.5, 1e15], [0, -1, 2e15]),
    "space.y": CHOICE_BOUNDS,
    "space.y.choices": CHOICE_BOUNDS,
    "vary.y": CHOICE_BOUNDS,
}


def is_loadable(study):
    try:
        return bool(load_study(study))
    except InputError:
        return False


@pytest.mark.parametrize("key", BOUNDS)
def test_schema_and_loader_agree_on_bounds(key):
    base = BASE_STUDY | {"task": {"command": "train {args}"}, "space": {"x": {"low": 1, "high": 5}}}
    for values, expected in zip(BOUNDS[key], [True, False], strict=True):
        for value in values:
            study = merge_values(base, nest_value(key, value))
            assert (VALIDATOR.is_valid(study), is_loadable(study)) == (expected, expected), value


def test_schema_is_valid_and_has_no_pydantic_keyword():
    Draft202012Validator.check_schema(SCHEMA)
    assert not re.findall(r'"(?:ge|gt|le|lt|min_length|max_length)":', build_study_schema())


@pytest.mark.parametrize("pattern", ["studies/*.yaml", "examples/*/study.yaml"])
def test_shipped_studies_match_schema(pattern):
    paths = list(ROOT.glob(pattern))
    assert paths
    for path in paths:
        VALIDATOR.validate(read_file(path).to_python())
        assert load_study(path).study.cells
