"""The weightings, which combine the TAROT losses with the forecasting loss."""

from .base import Weighting, WeightingSettings
from .fixed import EqualSettings, FixedSettings, NoneSettings
from .mentor import MentorSettings

WEIGHTINGS: dict[str, type[WeightingSettings]] = {
    "none": NoneSettings,
    "equal": EqualSettings,
    "fixed": FixedSettings,
    "mentor": MentorSettings,
}

__all__ = ["WEIGHTINGS", "Weighting", "WeightingSettings"]
