"""The messages between RayExecutor, in the command's process, and the driver process.

The executor sends its ExecutorOptions, then the ExecutionRequest, then lists of JobSubmission. The driver
sends DriverStarted, then lists of JobExit and each new Capacity. An exception is its last message.
"""

from dataclasses import dataclass

from orchestrator.execution.capacity import Capacity
from orchestrator.execution.executor import ExecutorInfo


@dataclass(frozen=True)
class DriverStarted:
    info: ExecutorInfo
    capacity: Capacity


class DriverError(Exception):
    """Ray or the driver process failed. The message is a clause that names the cause."""
