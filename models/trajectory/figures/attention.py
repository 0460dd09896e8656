"""The attention graph of one scene."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.patches import FancyArrowPatch

from ...common.plotting import create_panels, save_figure
from ..grin import Grin
from ..splits import Splits
from .scene_plot import ScenePlot, select_median_scene

# Attention can be peaked in each sample yet uniform on average. With fewer samples, noise looks like
# structure.
SAMPLE_BATCH_SIZE, BATCH_COUNT = 100, 40
# A multiple of the uniform weight. Drawing the top edges regardless of weight would show noise as a graph.
ARROW_THRESHOLD = 1.25
MAX_ANNOTATED_AGENTS = 12


def draw_attention(model: Grin, splits: Splits, output_directory: Path) -> None:
    scene = select_median_scene(splits["test"])
    plot, past = ScenePlot(scene, splits.source), splits.get_normalised_past(scene)
    hidden_state, prior = model.infer_prior(past)
    agent_count = len(plot.names)

    def compute_mean_attention(sample_count: int) -> np.ndarray:
        """Return the attention [heads, receivers, senders], averaged over `sample_count` prior samples."""
        per_edge = model.compute_attention(past.graph, hidden_state, prior.sample(sample_count)).mean(dim=0)
        matrices = np.full((model.settings.heads, agent_count, agent_count), np.nan)
        matrices[:, ~np.eye(agent_count, dtype=bool)] = per_edge.T.cpu().numpy()
        return matrices

    single_sample = compute_mean_attention(1)
    mean = np.mean([compute_mean_attention(SAMPLE_BATCH_SIZE) for _ in range(BATCH_COUNT)], axis=0)
    uniform_weight = 1 / max(agent_count - 1, 1)
    colour_norm = TwoSlopeNorm(uniform_weight, vmin=0, vmax=np.nanmax(mean, initial=2 * uniform_weight))

    figure, grid = create_panels(2, len(mean))
    for head, (sampled, matrix, graph_axes, matrix_axes) in enumerate(
        zip(single_sample, mean, *grid, strict=True), start=1
    ):
        strong_edges = np.where(sampled > ARROW_THRESHOLD * uniform_weight, sampled, 0)
        _draw_arrows(graph_axes, plot, strong_edges)
        edge_count = np.count_nonzero(strong_edges)
        title = f"Head {head}, one sample: {edge_count} edges over {ARROW_THRESHOLD} × uniform"
        graph_axes.set_title(title, fontsize=9)
        image = matrix_axes.imshow(matrix, norm=colour_norm, cmap="PRGn", alpha=0.7)
        _label_matrix(matrix_axes, plot, matrix)
    total_samples = SAMPLE_BATCH_SIZE * BATCH_COUNT
    label = f"attention, mean of {total_samples:,} prior samples (uniform: {uniform_weight:.2g})"
    figure.colorbar(image, ax=grid[1], location="bottom", shrink=0.7, label=label)
    plot.add_legend(figure, with_future=False)
    save_figure(figure, output_directory / "attention.png")


def _draw_arrows(axes: Axes, plot: ScenePlot, weights: np.ndarray) -> None:
    """Draw an arrow from sender to receiver for each non-zero entry of `weights` [receiver, sender]."""
    plot.set_up_axes(axes)
    plot.draw_past(axes)
    for receiver, sender in np.argwhere(weights):
        arrow = FancyArrowPatch(
            *plot.last_positions[[sender, receiver]],
            arrowstyle="-|>",
            connectionstyle="arc3,rad=0.12",
            mutation_scale=9,
            shrinkA=4,
            shrinkB=4,
            linewidth=0.3 + 3 * weights[receiver, sender],
            alpha=0.7,
            color=plot.colours[sender],
        )
        axes.add_patch(arrow)


def _label_matrix(axes: Axes, plot: ScenePlot, matrix: np.ndarray) -> None:
    axes.set_xticks(range(len(matrix)), plot.names, fontsize=7)
    axes.set_yticks(range(len(matrix)), plot.names, fontsize=7)
    axes.set(xlabel="sender", ylabel="receiver")
    if len(matrix) <= MAX_ANNOTATED_AGENTS:
        for receiver, sender in np.argwhere(np.isfinite(matrix)).tolist():
            weight = f"{matrix[receiver, sender]:.2f}"
            axes.text(sender, receiver, weight, ha="center", va="center", fontsize=6, in_layout=False)
