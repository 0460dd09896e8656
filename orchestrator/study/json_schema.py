"""The JSON Schema of the study file, generated from the pydantic models that validate it."""

import json
from typing import Any

from orchestrator.study import limits
from orchestrator.study.schema import MAX_RESOURCE_AMOUNT, MIN_RESOURCE_AMOUNT, ParameterEntry, StudyFile

DESCRIPTIONS = {
    "name": "The name of the run directory. Default: the file name without its extension.",
    "task": "A built-in task name, file.py:Class, package.module:Class, or a mapping with a command.",
    "objective": "The validation metric that the search optimizes.",
    "epochs": "The maximum length of a training run, in epochs.",
    "patience": "Early stopping: end a training run after this many epochs without improvement.",
    "timeout": "Fail a training run that exceeds this duration: a number of seconds, or 90s, 10m, 2h, 1d.",
    "config": "The base configuration of every trial. The task defines its keys.",
    "space": "The search space, keyed by dotted path into config: a list of choices, or {low, high}.",
    "vary": "Generates one arm for each combination of these values.",
    "arms": "The variants to compare. Each arm is a row of the results table.",
    "reuse": "The arm whose selected hyperparameters this arm uses, instead of running a search.",
    "datasets": "The column groups of the results table. Each arm is tuned and tested on each dataset.",
    "trials": "The maximum number of trials in each search.",
    "replicates": "The number of independent searches for each arm on each dataset, at most final.seeds.",
    "parallel": "The limit on concurrent trials. Trial n uses the results of trials 0 to n - parallel.",
    "grace": "The first epoch after which a trial may be pruned.",
    "select": "Retrain the top trials on new seeds, and select the best mean validation score.",
    "final": "The final training runs, which are evaluated on the test split.",
    "resources": "The CPUs and GPUs reserved for each trial.",
    "report": "Presentation settings. Changing them never causes retraining.",
    "published_results": "Test scores from a publication, by metric. The arm is listed, and not trained.",
    "citation_key": "The BibTeX key that the tables cite for an arm with published results.",
    "baseline": "The arm that the other arms are compared with in the significance tests.",
    "metrics": "The metrics shown as columns, each with its direction: min or max.",
    "average": "Add a column group with the mean over the datasets.",
    "show_delta": "Add a column of differences from the reference arm.",
    "equivalence_margin": "For each metric, the largest difference that counts as equivalent.",
    "comparison_family": "The arms that are tested, and corrected, together. Default: all.",
    "retention": "With selected, the files of unselected search trials are removed. Logs and records stay.",
    "watch": "Additional files and directories to fingerprint.",
    "watch_exclude": "Files, directories or glob patterns that may change, since they affect no result.",
    "profiles": "Named sets of overrides, applied with --profile.",
    "command": "The training command. May use {args}, {config}, {epochs}, {seed}, {folder}, {dotted.key}.",
    "test": "The command that evaluates a final training run on the test split.",
    "style": "The argument syntax that {args} expands to.",
    "patterns": "For each metric, a regular expression that captures its value from a line of output.",
    "test_metrics": "The metrics that the training script computes on the test split.",
    "resumes": "Whether the script resumes from its checkpoint in {folder}.",
    "first_epoch": "The `epoch` that the script reports after its first epoch of training: 0 or 1.",
}
# Input types that a before-validator converts to the field's type.
ALTERNATIVE_TYPES: dict[str, dict[str, Any]] = {
    "timeout": {"type": "string"},
    "watch": {"type": "string"},
    "watch_exclude": {"type": "string"},
    "test_metrics": {"type": "string"},
    "comparison_family": {"type": "string"},
}
NULL_TYPE = {"type": "null"}  # null removes a key
CHOICES_TYPE = {"type": "array", "minItems": 1, "maxItems": limits.MAX_CHOICES}
BOUND_TYPE = {"type": "number", "minimum": -limits.MAX_RANGE_BOUND, "maximum": limits.MAX_RANGE_BOUND}
AMOUNT_TYPES = [
    {"type": "number", "minimum": MIN_RESOURCE_AMOUNT, "maximum": 1},
    {"type": "integer", "minimum": 1, "maximum": MAX_RESOURCE_AMOUNT},
]
# The fields whose bounds are enforced by code, from which pydantic cannot derive them.
FIELD_TYPES: dict[str, dict[str, Any]] = {
    "cpu": {"anyOf": AMOUNT_TYPES},
    "gpu": {"anyOf": [*AMOUNT_TYPES, {"enum": [0, "auto"]}]},
    "choices": CHOICES_TYPE,
    "low": BOUND_TYPE,
    "high": BOUND_TYPE,
    "step": BOUND_TYPE | {"exclusiveMinimum": 0},
    "vary": {"additionalProperties": CHOICES_TYPE},
}


def build_study_schema() -> str:
    schema = StudyFile.model_json_schema()
    parameter_schema = ParameterEntry.model_json_schema()
    for model_schema in [schema, parameter_schema, *schema["$defs"].values()]:
        model_schema.pop("required", None)  # a profile or --set may supply any key
        for key, field_schema in model_schema["properties"].items():
            field_schema.pop("title", None)
            field_schema.update(FIELD_TYPES.get(key, {}))
            if key == "space":
                field_schema["additionalProperties"] = {"anyOf": [CHOICES_TYPE, parameter_schema, NULL_TYPE]}
            elif isinstance(value_schema := field_schema.get("additionalProperties"), dict):
                field_schema["additionalProperties"] = {"anyOf": [value_schema, NULL_TYPE]}
            annotations = {"description": DESCRIPTIONS[key]} if key in DESCRIPTIONS else {}
            alternatives = [ALTERNATIVE_TYPES[key]] if key in ALTERNATIVE_TYPES else []
            model_schema["properties"][key] = annotations | {
                "anyOf": [field_schema, *alternatives, NULL_TYPE]
            }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Orchestrator study"}
    return json.dumps(header | schema | header | {"required": ["task", "objective"]}, indent=1)
