"""The built-in task `trajectory`: multi-agent forecasting. See docs/models/trajectory.md."""

from .task import TrajectoryTask

__all__ = ["TrajectoryTask"]
