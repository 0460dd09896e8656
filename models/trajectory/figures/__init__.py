"""The figures that the `trajectory` task draws for a selected model."""

from pathlib import Path

import torch

from ..forecaster import Forecaster
from ..grin import Grin
from ..splits import Splits
from .attention import draw_attention
from .disentanglement import draw_disentanglement
from .futures import draw_futures


@torch.no_grad()
def draw_figures(model: Forecaster, splits: Splits, output_directory: Path) -> None:
    model.eval()
    draw_futures(model, splits, output_directory)
    if isinstance(model, Grin):
        draw_disentanglement(model, splits, output_directory)
        draw_attention(model, splits, output_directory)
