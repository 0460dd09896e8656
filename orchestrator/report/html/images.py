"""The images embedded in the report: its charts, which are also saved as PDF, and the task's figures."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from orchestrator.base.formatting import to_file_name
from orchestrator.report.html.chart_style import use_chart_style
from orchestrator.report.html.rendering import render_svg_and_pdf
from orchestrator.store.generated_files import GeneratedFiles
from orchestrator.store.run_directory import RunDirectory

MEDIA_SUBTYPES = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".gif": "gif",
    ".webp": "webp",
    ".svg": "svg+xml",
}
MAX_TASK_FIGURE_BYTES = 15 * 2**20  # in total, so that the report fits in an email attachment


@dataclass(frozen=True)
class Image:
    title: str
    caption: str
    path: str  # relative to the run directory
    data_url: str | None  # None if the report shows only the path


@dataclass
class ImageEmbedder:
    run_directory: RunDirectory
    remaining_bytes: int = MAX_TASK_FIGURE_BYTES
    chart_files: dict[Path, bytes] = field(default_factory=dict)

    def embed_chart(
        self, title: str, caption: str, group: str, plot_chart: Callable[[], Figure | None]
    ) -> list[Image]:
        file_stem = "-".join([*title.lower().split(), *([to_file_name(group)] if group else [])])
        path = self.run_directory.charts / f"{file_stem}.pdf"
        with use_chart_style():
            try:
                if (figure := plot_chart()) is None:
                    return []
                svg, pdf = render_svg_and_pdf(figure)
            except (ArithmeticError, ValueError) as error:  # scores near the floating-point limits
                return [Image(title, f"Could not be plotted: {error}.", "", None)]
        self.chart_files[path] = pdf
        relative_path = str(path.relative_to(self.run_directory.path))
        return [Image(title, caption, relative_path, _encode_data_url(svg, ".svg"))]

    def embed_task_figures(self, files: Iterable[Path], display_directory: Path) -> list[Image]:
        """Return one image for each file stem in `files`, preferring a format that can be embedded."""
        images: dict[str, Image] = {}
        for file in sorted(
            filter(Path.is_file, files),
            key=lambda file: (file.stem, file.suffix.lower() not in MEDIA_SUBTYPES),
        ):
            if file.stem not in images:
                suffix, size, data_url = file.suffix.lower(), file.stat().st_size, None
                if suffix in MEDIA_SUBTYPES and size <= self.remaining_bytes:
                    self.remaining_bytes -= size
                    data_url = _encode_data_url(file.read_bytes(), suffix)
                relative_path = str((display_directory / file.name).relative_to(self.run_directory.path))
                images[file.stem] = Image(file.stem.replace("_", " "), "", relative_path, data_url)
        return list(images.values())

    def write_charts(self) -> None:
        GeneratedFiles(self.run_directory, self.run_directory.charts).publish(self.chart_files)


def _encode_data_url(content: bytes, suffix: str) -> str:
    return f"data:image/{MEDIA_SUBTYPES[suffix]};base64,{base64.b64encode(content).decode()}"
