"""The NBA dataset: file discovery and the split by game."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from orchestrator import ConfigError

from ....common.cache import get_file_version, load_or_compute_array
from ....common.errors import DataError
from ....common.splits import DataSplit
from .. import FINGERPRINTED_MODULES
from ..overlap import find_overlap
from ..scenes import Scenes, Timing
from ..source import DataSource
from ..track_file import Tracks
from ..transforms import Normaliser, mirror_randomly
from ..windows import append_velocities
from . import archive, play_file, sportvu
from .clips import AGENT_COUNT, COURT_SIZE

READERS = {".npz": archive.read_archive, ".txt": play_file.read_play, ".json": sportvu.read_game}

# Fixed normalisation scales. Ball flight and tracking errors dominate the range of the data, so min-max
# normalisation would scale a player's displacement to almost zero.
POSITION_SCALE = 10.0  # feet
VELOCITY_SCALE = 2.0  # feet per frame


class Nba(DataSource):
    has_fixed_agent_count = True

    path: str
    observed: int = Field(40, ge=2)
    predicted: PositiveInt = 10
    val_share: float = Field(0.1, gt=0, lt=1)
    test_share: float = Field(0.15, gt=0, lt=1)
    seed: NonNegativeInt = 0
    mirror: bool = False
    max_val_windows: PositiveInt | None = None

    def check_constraints(self) -> None:
        if self.val_share + self.test_share >= 1:
            raise ConfigError(
                "test_share",
                "expected val_share + test_share < 1 to leave games for training, got "
                f"{self.val_share:g} + {self.test_share:g}.",
            )
        if not self.files():
            raise ConfigError(
                "path",
                f"found no .npz, .txt or .json file at '{self.path}'. "
                "See docs/models/data.md for the download.",
            )

    @property
    def timing(self) -> Timing:
        return Timing(self.observed, self.predicted, teacher_forcing=10)

    @property
    def units(self) -> str:
        return "feet"

    def files(self) -> list[Path]:
        root = Path(self.path).expanduser()
        if not root.is_dir():
            return _filter_supported_files([root])
        # An archive takes precedence, since the directory may also contain the plays that it was built from.
        return _filter_supported_files(root.glob("*.npz")) or _filter_supported_files(root.rglob("*"))

    def describe_data(self) -> str:
        """Describe the settings only, since parsing a season of raw games takes far too long for `check`."""
        limit = f" Validation uses at most {self.max_val_windows:,} clips." if self.max_val_windows else ""
        return (
            f"NBA clips of {self.observed} observed and {self.predicted} predicted frames. The games of all "
            f"files are split at random (seed {self.seed}), with {self.val_share:.0%} for validation and "
            f"{self.test_share:.0%} for the test, and at least one for each. Clips do not overlap, and none "
            f"spans a missing frame or a substitution.{limit}"
        )

    def load(self, split: DataSplit, cache_directory: Path) -> Scenes:
        clips = self._load_clips(cache_directory)
        games_by_split = self._split_games(clips["game"])
        if split == "train":
            self._reject_overlapping_splits(clips, games_by_split)
        is_in_split = np.isin(clips["game"], games_by_split[split])
        positions, games = clips["positions"][is_in_split], np.strings.decode(clips["game"][is_in_split])
        tracks = positions.transpose(0, 2, 1, 3).reshape(len(positions) * AGENT_COUNT, -1, 2)
        states = torch.from_numpy(append_velocities(tracks))
        scenes = Scenes(states, np.full(len(positions), AGENT_COUNT), groups=games)
        return scenes.subsample_evenly(self.max_val_windows) if split == "val" else scenes

    def fit_normaliser(self, train_scenes: Scenes) -> Normaliser:
        scales = train_scenes.states.new_tensor([POSITION_SCALE, VELOCITY_SCALE]).repeat_interleave(2)
        return Normaliser(_get_court_centre(train_scenes.states.device), scales)

    def augment_batch(self, batch: Scenes) -> Scenes:
        return mirror_randomly(batch, _get_court_centre(batch.states.device)) if self.mirror else batch

    def _load_clips(self, cache_directory: Path) -> np.ndarray:
        files, clip_length = self.files(), self.observed + self.predicted
        return load_or_compute_array(
            cache_directory / "nba",
            {"files": [get_file_version(file) for file in files], "length": clip_length},
            lambda: np.concatenate([READERS[file.suffix.lower()](file, clip_length) for file in files]),
            FINGERPRINTED_MODULES,
        )

    def _reject_overlapping_splits(
        self, clips: np.ndarray, games_by_split: dict[DataSplit, np.ndarray]
    ) -> None:
        """Compare the ball's tracks, in case one game is stored under two ids."""
        game_ids, game_indices = np.unique(clips["game"], return_inverse=True)
        ball_positions = clips["positions"][:, :, 0]
        recordings = game_indices.repeat(ball_positions.shape[1])
        rows = np.arange(len(recordings))
        tracks = Tracks(recordings, rows, rows // ball_positions.shape[1], ball_positions.reshape(-1, 2))
        if overlap := find_overlap(
            {
                split: tracks.select_rows(np.isin(game_ids, games)[recordings])
                for split, games in games_by_split.items()
            }
        ):
            names = (f"game {game_ids[recording].decode()}" for recording in overlap.recordings)
            raise DataError(f"{self.path}: {overlap.format_message(*names)} Remove one of the two games.")

    def _split_games(self, clip_game_ids: np.ndarray) -> dict[DataSplit, np.ndarray]:
        game_ids = np.random.default_rng(self.seed).permutation(np.unique(clip_game_ids))
        test_count, val_count = (
            max(1, round(fraction * len(game_ids))) for fraction in (self.test_share, self.val_share)
        )
        if test_count + val_count >= len(game_ids):
            raise DataError(
                f"{self.path}: {len(game_ids)} game(s) have {self.observed + self.predicted} "
                f"consecutive frames, but a split by game requires at least {test_count + val_count + 1}."
            )
        return {
            "test": game_ids[:test_count],
            "val": game_ids[test_count : test_count + val_count],
            "train": game_ids[test_count + val_count :],
        }


def _filter_supported_files(paths: Iterable[Path]) -> list[Path]:
    """Return the `paths` that have a reader, excluding hidden files such as macOS '._' files."""
    return sorted(
        path for path in paths if path.suffix.lower() in READERS and path.name[0] != "." and path.is_file()
    )


@cache
def _get_court_centre(device: torch.device) -> torch.Tensor:
    """Cached, since a host-to-device copy would block every training step."""
    return torch.tensor([*COURT_SIZE, 0, 0], dtype=torch.float32, device=device) / 2
