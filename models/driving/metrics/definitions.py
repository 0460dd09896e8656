"""The metrics of each convention, and their descriptions for table captions."""

from ..data.source import Convention
from .slices import SLICES

TOP_K: dict[Convention, tuple[int, ...]] = {"argoverse": (6, 1), "nuscenes": (5, 1, 10)}  # primary k first
MISS_THRESHOLD_METRES = 2.0
COUNT_METRIC = "count"
DRIVABLE_AREA_MEASURES = ("dao", "dac")

_TEMPLATES = {
    "min_ade": "minimum average displacement error {modes}, in metres",
    "min_fde": "minimum final displacement error {modes}, in metres",
    "miss_rate": (
        f"fraction of scenes with no endpoint within {MISS_THRESHOLD_METRES:g} m of the truth {{modes}}"
    ),
    "brier_min_fde": (
        "minimum final displacement error {modes}, in metres, plus (1 − that mode's probability)²"
    ),
    "dao": (
        "drivable pixels per 10,000 that contain a predicted point {modes} (empty without a drivable area)"
    ),
    "dac": "fraction of modes that stay on the drivable area {modes} (empty without a drivable area)",
    "rf": "ratio of the mean to the minimum final displacement error {modes}",
}
_TEMPLATE_OVERRIDES: dict[Convention, dict[str, str]] = {
    "argoverse": {"min_ade": "average displacement error of the mode that ends nearest {modes}, in metres"},
    "nuscenes": {
        "miss_rate": f"fraction of scenes with no mode always within {MISS_THRESHOLD_METRES:g} m "
        "of the truth {modes}"
    },
}
_MULTIMODAL_MEASURES = ("brier_min_fde", "rf")


def get_overall_metrics(convention: Convention) -> dict[str, tuple[str, int]]:
    """Return the measure and the k of each metric name that has no slice prefix."""
    primary_k = TOP_K[convention][0]
    return {
        measure if k == primary_k else f"{measure}_{k}": (measure, k)
        for k in TOP_K[convention]
        for measure in _TEMPLATES
        if k > 1 or measure not in _MULTIMODAL_MEASURES
    }


def describe_metrics(convention: Convention) -> dict[str, str]:
    """Return a description of every metric that `compute_metrics` can return."""
    templates = _TEMPLATES | _TEMPLATE_OVERRIDES[convention]
    descriptions = {
        name: templates[measure].format(
            modes=f"among the {k} most probable modes" if k > 1 else "using only the most probable mode"
        )
        for name, (measure, k) in get_overall_metrics(convention).items()
    }
    descriptions[COUNT_METRIC] = "number of scenes"
    return descriptions | {
        f"{slice_name}/{name}": f"{description}, for {slice_description}"
        for slice_name, slice_description in SLICES.items()
        for name, description in descriptions.items()
    }
