"""Describes the software and the hardware that the training runs have recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.base.formatting import format_count
from orchestrator.planning.jobs import Record
from orchestrator.provenance.git_commit import DIRTY_SUFFIX
from orchestrator.provenance.runtime.library_versions import PYTHON
from orchestrator.store.manifest import Manifest

SHORT_HASH_LENGTH = 12


def describe_software(manifest: Manifest, records: Sequence[Record]) -> list[str]:
    counts_by_name: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for name, versions in record.provenance.versions.items() if record.provenance else ():
            counts_by_name[name].update(versions)
    entries = [
        f"{name} {_format_counts(counts_by_name[name])}"
        for name in sorted(counts_by_name, key=lambda name: (name != PYTHON, name))
    ]
    sentences = [f"Software: {', '.join(entries)}."] * bool(entries)
    if unrecorded_count := _count_format_1_records(manifest, records):
        sentences.append(
            f"For {format_count(unrecorded_count, 'training run')}, only the orchestrator's own software was "
            f"recorded: {format_versions(manifest.format_1_versions)}."
        )
    return sentences


def format_versions(versions_by_name: dict[str, list[str]]) -> str:
    return ", ".join(f"{name} {' and '.join(versions)}" for name, versions in versions_by_name.items())


def describe_commits(records: Sequence[Record]) -> list[str]:
    counts = Counter(
        commit[:SHORT_HASH_LENGTH] + " with uncommitted changes" * commit.endswith(DIRTY_SUFFIX)
        for record in records
        for commit in (record.provenance.git_commits if record.provenance else ())
    )
    return [f"The code was at git commit {_format_counts(counts)}."] * bool(counts)


def describe_machines(manifest: Manifest, records: Sequence[Record]) -> str:
    """A machine's GPUs are listed by model, since a training run does not see those of the others."""
    hosts_by_type = defaultdict(set)
    gpus_by_host: dict[str | None, set[str]] = defaultdict(set)
    for record in records:
        if provenance := record.provenance:
            hosts_by_type[provenance.cpu_count, provenance.processor].add(record.host)
            gpus_by_host[record.host] |= {provenance.gpu} if provenance.gpu else set()
    descriptions = [
        _describe_machine(
            len(hosts), cpu_count, processor, [gpu for host in hosts for gpu in gpus_by_host[host]]
        )
        for (cpu_count, processor), hosts in sorted(hosts_by_type.items())
    ]
    if _count_format_1_records(manifest, records):
        descriptions += map(_describe_node_type, manifest.hardware)
    return " and ".join(dict.fromkeys(descriptions))


def _count_format_1_records(manifest: Manifest, records: Sequence[Record]) -> int:
    count = sum(not record.provenance and record.device is not None for record in records)
    return count if manifest.format_1_versions else 0


def _format_counts(counts: Counter[str]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return " and ".join(
        f"{value} ({format_count(count, 'training run')})" for value, count in sorted(counts.items())
    )


def _describe_node_type(node: dict[str, Any]) -> str:
    gpus = [node["gpu"] or "unknown"] * bool(node["gpus"])
    return _describe_machine(node["nodes"], int(node["cpus"]), node["processor"], gpus)


def _describe_machine(count: int, cpu_count: int, processor: str | None, gpus: Iterable[str]) -> str:
    gpu_names = ", ".join(sorted(set(gpus)))
    return (
        f"{format_count(count, 'machine')} with {format_count(cpu_count, 'CPU core')}"
        + (f" ({processor})" if processor else "")
        + (f" and GPUs ({gpu_names})" if gpu_names else "")
    )
