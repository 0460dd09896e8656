"""The figures of the `driving` task."""

from .costs import draw_costs
from .forecasts import draw_forecasts
from .weights import draw_weights

__all__ = ["draw_costs", "draw_forecasts", "draw_weights"]
