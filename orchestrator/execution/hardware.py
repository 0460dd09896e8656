"""Detects this machine's processors and GPUs, without initializing CUDA."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.execution.capacity import ResourceRequest

CGROUP_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")
NVIDIA_SMI_TIMEOUT_SECONDS = 60


def count_cpus() -> int:
    """Apply the process's CPU affinity and a container's CPU quota."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # without a quota, the file is absent or starts with "max"
        quota, period = map(int, CGROUP_CPU_LIMIT.read_text().split())
        return max(min(cpu_count, quota // period), 1)
    return cpu_count


def detect_gpus() -> dict[str, str]:
    """Return each visible GPU's model name, by its identifier in CUDA_VISIBLE_DEVICES."""
    try:
        output = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"],
            text=True,
            stderr=subprocess.DEVNULL,
            timeout=NVIDIA_SMI_TIMEOUT_SECONDS,
        )
    except FileNotFoundError, subprocess.CalledProcessError:  # no NVIDIA driver, or no GPU
        return {}
    rows = [line.split(", ", 2) for line in output.splitlines()]
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return {index: name for index, _, name in rows}
    gpus = {}
    for identifier in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        names = [
            name
            for index, uuid, name in rows
            if identifier == index
            or identifier.startswith("MIG-")
            or (identifier and uuid.startswith(identifier))
        ]
        if not names:
            break  # CUDA ignores an invalid identifier and all that follow it
        gpus[identifier] = names[0]
    return gpus


def describe_node_type(
    count: int, resources: ResourceRequest, processor: str | None, gpu_model: str | None
) -> dict[str, Any]:
    """Return an entry of the manifest's `hardware`."""
    return {
        "nodes": count,
        "cpus": resources.cpu,
        "processor": processor,
        "gpus": resources.gpu,
        "gpu": gpu_model,
    }
