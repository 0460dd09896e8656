"""manifest.json: a run's resolved study and its provenance."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic import Field, ValidationError

from orchestrator.base.config_values import Config, FrozenModel
from orchestrator.base.errors import InputError
from orchestrator.store import atomic
from orchestrator.store.damage import report_damage
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import Study
from orchestrator.study.space import Space

FORMAT_VERSION = 2
TOOL_PACKAGES = ("ablation-orchestrator", "optuna", "ray")


class AcceptedChange(FrozenModel):
    """A change to the fingerprinted inputs of stored trials, accepted with --accept-change."""

    time: str
    reason: str
    changes: list[str]


class CellProvenance(FrozenModel):
    """The fingerprinted inputs of one cell's stored trials."""

    label: str
    settings: Config
    origin: str  # a digest of the settings, the code and the data when its first trial ran
    space: Space = Space()  # with its revisions. Optional in format 1, where `read_manifest` supplies it.


class Manifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    created: str
    study: Study
    study_file: str | None
    profiles: list[str]
    test: bool  # False if the last command had --no-test
    metrics: dict[str, str]  # the task's description of each metric
    captions: list[str] = Field(default_factory=list)  # table notes on the task's test protocol
    data_notes: dict[str, list[str]] = Field(default_factory=dict)  # from `describe_data`, with the cell IDs
    unread_keys: dict[str, list[str]] = Field(default_factory=dict)  # the IDs of the cells that set each key
    working_directory: str | None = None  # relative to the run directory
    code: dict[str, str]  # fingerprints, by module
    imports: list[str]  # the modules of `code` that the task imports regardless of the config
    data: dict[str, str]  # digests, by path; state/data.json has the fingerprint of each file
    cells: dict[str, CellProvenance]  # includes cells removed from the study, whose records remain
    accepted_changes: list[AcceptedChange] = Field(default_factory=list)
    tool_versions: dict[str, list[str]] = Field(default_factory=dict)  # in every command that has trained
    # Those in the command's own environment, for the records that have no provenance.
    format_1_versions: dict[str, list[str]] = Field(default_factory=dict)
    hardware: list[dict[str, Any]] = Field(default_factory=list)  # each node type, with its count
    decisions: dict[str, Any] = Field(default_factory=dict)


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def add_versions(versions: dict[str, list[str]], new_versions: dict[str, str]) -> dict[str, list[str]]:
    return versions | {
        name: list(dict.fromkeys([*versions.get(name, []), version]))
        for name, version in new_versions.items()
    }


def _migrate_format_1(content: dict[str, Any]) -> str:
    """Format 1 has the versions of each command, where format 2 has those of each training run."""
    versions: dict[str, list[str]] = {}
    for command_versions in [*content.pop("earlier_versions", []), content.pop("versions", {})]:
        versions = add_versions(versions, command_versions)
    tool_versions = {name: versions.pop(name) for name in TOOL_PACKAGES if name in versions}
    versions = {"Python" if name == "python" else name: values for name, values in versions.items()}
    fields = {"format_version": 2, "tool_versions": tool_versions, "format_1_versions": versions}
    return json.dumps(content | fields)


def write_manifest(run_directory: RunDirectory, manifest: Manifest) -> None:
    atomic.write_file(run_directory.manifest, manifest.model_dump_json(indent=1) + "\n")


def read_manifest(run_directory: RunDirectory) -> Manifest:
    path = run_directory.manifest
    if not path.is_file():
        raise InputError(f"{run_directory.path} is not a run directory: it has no manifest.json.")
    with report_damage(path, "JSON", "start a new run with `run --fresh`, which archives this one"):
        content = json.loads(payload := path.read_bytes())
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: not a run manifest: expected an integer format_version, got {version!r}.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format_version is {version}, but this release supports at most {FORMAT_VERSION}. "
            "Upgrade the orchestrator."
        )
    try:
        manifest = Manifest.model_validate_json(_migrate_format_1(content) if version == 1 else payload)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{path}: invalid manifest ({key}: {first_error['msg']}).") from None
    cells = {
        cell.id: manifest.cells[cell.id].model_copy(update={"space": cell.space})
        for cell in manifest.study.cells
        if cell.id in manifest.cells
    }
    return manifest.model_copy(update={"cells": manifest.cells | cells})
