"""Estimates how long the remaining work of a plan takes on this machine."""

import math
from collections import Counter
from collections.abc import Mapping

from orchestrator.base.formatting import format_count, format_duration
from orchestrator.commands.progress.workload import RunDurations, count_remaining_work
from orchestrator.execution import hardware
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.planning.plan import Plan
from orchestrator.study.model import Study


def count_local_slots(study: Study, auto_gpu: float | None = None) -> dict[str, int]:
    """Return the slots of each cell, by its ID. `auto_gpu` is the value of `gpu: auto`, if it is stored."""
    capacity = Capacity(Counter([ResourceRequest(hardware.count_cpus(), len(hardware.detect_gpus()))]))
    if auto_gpu is None:
        auto_gpu = capacity.resolve_auto_gpu(study)
    return {
        cell.id: capacity.count_slots(
            ResourceRequest(
                cell.resources.cpu, auto_gpu if cell.resources.gpu == "auto" else cell.resources.gpu
            )
        )
        for cell in study.cells
    }


def estimate_wall_seconds(
    plan: Plan, durations: Mapping[str, RunDurations], slot_counts: Mapping[str, int]
) -> float:
    """The final runs start when all tuning has ended.

    Each of these two stages lasts as long as its work fills the slots, or as its slowest cell takes alone.
    """
    tuning_load = tuning_path = final_load = final_path = 0.0
    for cell_id, cell_plan in plan.cells.items():
        cell, work = cell_plan.cell, count_remaining_work(cell_plan, plan)
        seconds, slot_count = durations[cell_id], slot_counts[cell_id]
        search_count = sum(not search.strategy.is_finished for search in cell_plan.searches) or 1
        search_slots = (
            min(slot_count, search_count * cell.search.parallel) if cell.is_adaptive else slot_count
        )
        tuning_load += (work.search * seconds.search + work.select * seconds.select) / slot_count
        tuning_path = max(
            tuning_path,
            math.ceil(work.search / search_slots) * seconds.search
            + math.ceil(work.select / slot_count) * seconds.select,
        )
        final_load += work.final * seconds.final / slot_count
        final_path = max(final_path, math.ceil(work.final / slot_count) * seconds.final)
    return max(tuning_load, tuning_path) + max(final_load, final_path)


def format_wall_time(seconds: float, slot_counts: Mapping[str, int]) -> str:
    return f"{format_duration(seconds)} on this machine's {format_count(max(slot_counts.values()), 'slot')}"
