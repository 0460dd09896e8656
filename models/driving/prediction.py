"""Forecasts for a user-supplied scene, in the coordinate frame of its map."""

from dataclasses import replace

import numpy as np
import torch

from .cache.preprocessed_split import pack_batch
from .cache.preprocessing import PreprocessingConfig
from .data.scene import Scene
from .forecaster import Forecaster
from .graph.coordinate_frame import FocalFrame
from .graph.lanes import as_complex, as_xy
from .graph.scene_graph import SceneGraphBuilder
from .inputs import Inputs


@torch.no_grad()
def predict(
    model: Forecaster, preprocessing: PreprocessingConfig, device: torch.device, scene: Scene
) -> tuple[np.ndarray, np.ndarray]:
    horizon = preprocessing.source.horizon
    past = replace(scene, tracks=np.asarray(scene.tracks, np.float64)[:, : horizon.observed])
    if past.tracks.shape[1:] != (horizon.observed, 2) or not np.isfinite(past.tracks[0, -1]).all():
        raise ValueError(
            f"scene.tracks: expected shape (agents, {horizon.observed} or more, 2) and a finite focal "
            f"position at the last observed step, got shape {np.shape(scene.tracks)}."
        )
    frame = FocalFrame.from_scene(past, horizon.observed)
    graph = SceneGraphBuilder(scene.road_map, preprocessing.graph, preprocessing.paths).build_graph(
        past, frame, horizon
    )
    lanes, agents = ((rows, np.array([len(rows)])) for rows in (graph.lanes, graph.agents))
    batch = pack_batch(lanes, agents, (graph.edges, graph.relation_sizes), preprocessing.graph)
    positions, logits = model.eval()(Inputs(batch, device))
    map_positions = as_complex(positions[0].double().cpu().numpy()) * frame.forward + frame.origin
    return as_xy(map_positions), logits[0].softmax(dim=0).cpu().numpy()
