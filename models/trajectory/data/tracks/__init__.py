"""The `tracks` dataset: user-supplied tables of (frame, agent, x, y) rows."""

from .source import UserTracks

__all__ = ["UserTracks"]
