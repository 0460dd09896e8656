"""Reader for plays in a NumPy `.npz` archive."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ....common.errors import DataError
from .clips import AGENT_COUNT, extract_clips

REQUIRED_KEYS = ("positions", "game_id")


def read_archive(path: Path, clip_length: int) -> np.ndarray:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {key: archive[key] for key in REQUIRED_KEYS if key in archive}
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{path}: expected a valid .npz archive without pickled arrays: {error}") from None
    for key in REQUIRED_KEYS:
        if key not in arrays:
            raise DataError(f"{path}: the required array '{key}' is missing.")
    positions, game_ids = (arrays[key] for key in REQUIRED_KEYS)
    if positions.shape[2:] != (AGENT_COUNT, 2) or positions.dtype.kind not in "fiu" or not positions.size:
        raise DataError(
            f"{path}: 'positions': expected a numeric array of shape [plays, frames, {AGENT_COUNT}, 2], "
            f"got {positions.dtype} of shape {list(positions.shape)}."
        )
    if game_ids.shape != positions.shape[:1] or game_ids.dtype.kind not in "SUiu":
        raise DataError(
            f"{path}: 'game_id': expected a string or an integer for each of the {len(positions)} plays, "
            f"got {game_ids.dtype} of shape {list(game_ids.shape)}."
        )
    if len(invalid_indices := np.argwhere(~np.isfinite(positions))):
        index = invalid_indices[0].tolist()
        raise DataError(f"{path}: positions{index}: expected a finite number, got {positions[tuple(index)]}.")
    frames = np.arange(positions.shape[1])
    constant_agent_ids = np.zeros((len(frames), AGENT_COUNT))
    plays = zip(game_ids.astype(str), positions, strict=True)
    return np.concatenate(
        [extract_clips(game_id, frames, constant_agent_ids, play, clip_length) for game_id, play in plays]
    )
