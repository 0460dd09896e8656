"""Decides what follows an attempt that ended in a fault: a retry, a deferral or a failure record."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.planning.jobs import Job
from orchestrator.store.attempt import Fault

MAX_FAULTS_WITHOUT_PROGRESS = 4
MAX_MEMORY_FAULTS_WITHOUT_PROGRESS = 2
MAX_FAULTS = 20
MIN_FAULTS_TO_RUN_ALONE = 2  # a single kill is more likely a preemption than a lack of memory
MEMORY_FAULTS = ("memory", "gpu_memory")
FAULT_DESCRIPTIONS: dict[Fault, str] = {
    "disk_full": "a disk is full",
    "storage": "the storage failed",
    "gpu": "its GPU is unavailable or faulty",
    "gpu_occupied": "other processes hold the memory of its GPU",
    "gpu_memory": "it ran out of GPU memory",
    "memory": "it ran out of memory",
    "kill": "it was terminated from outside",
    "crash": "its worker died",
}

# "defer" leaves the job without a result, for the next command.
type Action = Literal["retry", "defer", "record"]


@dataclass
class JobState:
    """A job, from its first attempt until it has a record."""

    job: Job
    fault_count: int = 0
    faults_since_progress: int = 0
    checkpoint_mtime: int = 0
    max_trained_epochs: float = 0  # among the attempts that returned a fault
    failed_start_count: int = 0
    must_run_alone: bool = False
    has_run_alone: bool = False  # whether no other job overlapped with the latest attempt

    def handle_fault(
        self, fault: Fault, *, has_progressed: bool, owns_gpu: bool, was_deferred: bool
    ) -> Action:
        """`was_deferred` is whether an earlier command has deferred this job."""
        self.fault_count += 1
        self.faults_since_progress = 1 if has_progressed else self.faults_since_progress + 1
        self.failed_start_count = 0
        is_isolated = fault == "gpu_memory" and owns_gpu  # no other job can have taken that memory
        is_memory_fault = fault in MEMORY_FAULTS
        if not is_isolated and (is_memory_fault or self.fault_count >= MIN_FAULTS_TO_RUN_ALONE):
            self.must_run_alone = True
        limit = MAX_MEMORY_FAULTS_WITHOUT_PROGRESS if is_memory_fault else MAX_FAULTS_WITHOUT_PROGRESS
        is_stuck = self.faults_since_progress >= limit
        if not (is_stuck or self.fault_count >= MAX_FAULTS) or not (is_isolated or self.has_run_alone):
            return "retry"
        # A kill may come from the task itself, which then must not block the search indefinitely.
        is_reproduced = fault in ("kill", "gpu_occupied") and was_deferred and is_stuck
        return "record" if is_memory_fault or fault == "crash" or is_reproduced else "defer"
