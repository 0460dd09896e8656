"""Figure creation and export."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

PANEL_INCHES = 4.0


def create_panels(row_count: int, column_count: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(
        figsize=(PANEL_INCHES * column_count, (PANEL_INCHES + 0.3) * row_count + 0.5), layout="constrained"
    )
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def save_figure(figure: Figure, path: Path) -> None:
    """Save `figure` as a PNG for the report and as a PDF for the paper."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for suffix in (".png", ".pdf"):
            figure.savefig(path.with_suffix(suffix), dpi=110, bbox_inches="tight")
