"""The built-in task `driving`: map-based forecasting with MENTOR. See docs/models/mentor.md."""

from .task import DrivingTask

__all__ = ["DrivingTask"]
