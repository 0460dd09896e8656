"""Metrics for forecasts of the focal agent. They use only NumPy, and work in that agent's frame.

Preprocessing stores the results of `classify_slices` for each focal track and `pack_drivable_area` for each
map. `compute_metrics` takes those with the forecasts, and `describe_metrics` lists every metric it returns.
"""

from .definitions import describe_metrics
from .drivable_area import DrivableAreas, pack_drivable_area
from .scoring import compute_metrics
from .slices import SLICES, classify_slices

__all__ = [
    "SLICES",
    "DrivableAreas",
    "classify_slices",
    "compute_metrics",
    "describe_metrics",
    "pack_drivable_area",
]
