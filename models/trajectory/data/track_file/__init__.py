"""Readers for files of (frame, agent, x, y) rows in the common text formats."""

from .reader import TrackFile, read_track_file, read_tracks
from .table import ReadOptions
from .tracks import Tracks, compute_median_speed

__all__ = ["ReadOptions", "TrackFile", "Tracks", "compute_median_speed", "read_track_file", "read_tracks"]
