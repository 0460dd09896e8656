"""Render a chart as SVG and PDF."""

import io

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine


def render_svg_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    # Compute the layout once. An engine attached to `figure` would run for each format.
    ConstrainedLayoutEngine().execute(figure)
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    figure.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
    return svg.getvalue(), pdf.getvalue()
