"""How many jobs an executor's nodes can run concurrently, and the value of `gpu: auto`."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.base.errors import InputError
from orchestrator.planning.replicates import count_searches
from orchestrator.study.model import Cell, Study

AUTO_TRIALS_PER_GPU = (1, 2, 4)
TOLERANCE = 1e-6
MAX_LISTED_NODE_TYPES = 4


class ResourceRequest(NamedTuple):
    cpu: float
    gpu: float

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU and {self.gpu:g} GPU"


@dataclass(frozen=True)
class Capacity:
    nodes: Counter[ResourceRequest]  # each node type's resources, with its current or maximum count
    autoscales: bool = False

    def count_slots(self, request: ResourceRequest) -> int:
        return sum(count * _count_node_slots(node, request) for node, count in self.nodes.items())

    def can_fit(self, request: ResourceRequest, reserved: Counter[ResourceRequest]) -> bool:
        requested = reserved + Counter([request])
        totals = zip(_sum_resources(requested), _sum_resources(self.nodes), strict=True)
        return requested[request] <= self.count_slots(request) and all(
            required <= available + TOLERANCE for required, available in totals
        )

    def validate_requests(self, requests: Iterable[tuple[Cell, ResourceRequest]]) -> None:
        for cell, request in requests:
            if self.autoscales or self.count_slots(request):
                continue
            largest_nodes = sorted(self.nodes, reverse=True)[:MAX_LISTED_NODE_TYPES]
            message = (
                f"resources: each trial of '{cell.label}' needs {request}, but a node here has at most "
                f"{'; '.join(map(str, largest_nodes)) or 'nothing'}."
            )
            if cell.resources.gpu == "auto" and request.gpu:
                message += (
                    " 'gpu: auto' was resolved when this run first started; set resources.gpu to change it."
                )
            raise InputError(message)

    def resolve_auto_gpu(self, study: Study) -> float:
        """Return the GPU fraction per trial. A GPU is shared only if concurrent trials outnumber GPUs."""
        gpu_nodes = Counter({node: count for node, count in self.nodes.items() if node.gpu and node.cpu})
        cells = [cell for cell in study.cells if cell.resources.gpu == "auto"]
        if not gpu_nodes or not cells:
            return 0.0
        search_concurrency = sum(
            count_searches(study, cell)
            * min(cell.trials, cell.search.parallel if cell.is_adaptive else cell.trials)
            for cell in cells
        )
        concurrency = search_concurrency or len(cells) * study.final.seeds
        max_cpu = max(cell.resources.cpu for cell in cells)
        cpu_limit = min(node.cpu / max_cpu / node.gpu for node in gpu_nodes)
        trials_per_gpu = min(math.ceil(concurrency / _sum_resources(gpu_nodes).gpu), cpu_limit)
        return 1 / max(count for count in AUTO_TRIALS_PER_GPU if count <= max(trials_per_gpu, 1))


def _count_node_slots(node: ResourceRequest, request: ResourceRequest) -> int:
    cpu_slots = math.floor(node.cpu / request.cpu + TOLERANCE)
    if not request.gpu:
        return cpu_slots
    # A fraction cannot span two GPUs.
    gpu_slots = (
        node.gpu * math.floor(1 / request.gpu + TOLERANCE) if request.gpu < 1 else node.gpu // request.gpu
    )
    return min(cpu_slots, int(gpu_slots))


def _sum_resources(counts: Counter[ResourceRequest]) -> ResourceRequest:
    return ResourceRequest(
        cpu=sum(resources.cpu * count for resources, count in counts.items()),
        gpu=sum(resources.gpu * count for resources, count in counts.items()),
    )
