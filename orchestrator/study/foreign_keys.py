"""Recognizes the keys of other tools' search configurations, and gives the equivalent in a study."""

import re
from collections.abc import Mapping
from typing import Any

from orchestrator.base.config_values import format_value
from orchestrator.study.nodes import Node

RANGE_HINT = (
    "Under 'space', write choices as [1, 2, 4], an integer range as {low: 1, high: 4} and a float range as "
    "{low: 1e-4, high: 1e-1, log: true}. A range includes both bounds, and 'log' is optional."
)
WANDB_SWEEP_KEYS = ("program", "method", "parameters", "early_terminate", "run_cap")
WANDB_SWEEP_MESSAGE = """\
this is the syntax of a W&B sweep, not of a study. The equivalents are:
  program: train.py                     task: {command: "python train.py {args}", style: equals}
  metric: {name: loss, goal: minimize}  objective: {metric: loss, mode: min}
  method: bayes, run_cap: 20            search: {sampler: tpe, trials: 20}
  parameters:                           space:
    dropout: {values: [0.1, 0.2]}         dropout: [0.1, 0.2]
    lr: {min: 0.001, max: 0.1}            lr: {low: 0.001, high: 0.1}
    batch_size: {value: 32}             config: {batch_size: 32}"""
WANDB_FIELDS = {
    "values",
    "value",
    "probabilities",
    "parameters",
    "distribution",
    "min",
    "max",
    "q",
    "mu",
    "sigma",
}
CHOICE_FIELDS = ("values", "choices", "grid_search", "_value")
RANGE_FIELDS = {"low", "high", "min", "max", "step", "log", "when", "distribution", "q", "type"}
# The value of such a key is plausibly a pair of bounds.
INTERVAL_KEY = re.compile(r"clip|clamp|range|bound|limit|interval|window", re.IGNORECASE)


def reject_wandb_sweep(root: Node) -> None:
    keys = [key for key in root.entries if key in WANDB_SWEEP_KEYS]
    if len(keys) > 1 or keys == ["parameters"]:
        raise root.entries[keys[0]].build_error(keys[:1], WANDB_SWEEP_MESSAGE)


def is_space_entry(key: str, fields: Mapping[Any, Any]) -> bool:
    """Return whether `fields`, the value of `key`, describes a search in the syntax of any tool."""
    names = set(fields)
    if any(isinstance(fields.get(name), list) for name in CHOICE_FIELDS):
        return names <= {*CHOICE_FIELDS, "when", "probabilities", "distribution", "_type"}
    has_bounds = any(
        all(type(fields.get(name)) in (int, float) for name in pair)
        for pair in (("low", "high"), ("min", "max"))
    )
    is_interval = len(names) == 2 and INTERVAL_KEY.search(key)
    is_distribution = names >= {"distribution", "mu", "sigma"} and names <= WANDB_FIELDS
    return is_distribution or (has_bounds and names <= RANGE_FIELDS and not is_interval)


def describe_foreign_entry(key: str, entry: Any) -> str | None:
    """Return an error message if the entry of `space` or `vary` for `key` is in another tool's syntax."""
    if not isinstance(entry, dict) or not entry:
        return None
    if entry.keys() <= WANDB_FIELDS:
        return f"this is W&B's syntax. {_translate_wandb_entry(key, entry)}"
    has_type = any(isinstance(entry.get(name), str) for name in ("type", "distribution"))
    if has_type or entry.keys() & {"values", "grid_search", "_value"}:
        return f"this is another tool's syntax. {RANGE_HINT}"
    return None


def _translate_wandb_entry(key: str, entry: dict[str, Any]) -> str:
    if entry.keys() - {"distribution"} == {"values"}:
        return f"Write {key}: {format_value(entry['values'])}."
    if entry.keys() - {"distribution"} == {"value"}:
        return f"Write {key}: {format_value(entry['value'])} under 'config'."
    if "parameters" in entry:
        return f"Write each nested key as a dotted path, such as {key}.lr. {RANGE_HINT}"
    bounds: list[Any] = [entry.get("min"), entry.get("max")]
    low, high = bounds
    if len(entry.keys() - {"distribution"}) != 2 or any(type(bound) not in (int, float) for bound in bounds):
        return RANGE_HINT
    is_integer = all(type(bound) is int for bound in bounds)
    match entry.get("distribution", "int_uniform" if is_integer else "uniform"):
        case "int_uniform" if is_integer:
            return f"Write {key}: {{low: {low}, high: {high}, step: 1}} for integers. {RANGE_HINT}"
        case "uniform" | "log_uniform_values" as name if all(abs(bound) < 1e300 for bound in bounds):
            log_field = "" if name == "uniform" else ", log: true"
            return f"Write {key}: {{low: {float(low)}, high: {float(high)}{log_field}}}."
        case "log_uniform":
            return f"Its min and max are natural logarithms, whereas low and high are values. {RANGE_HINT}"
    return RANGE_HINT
