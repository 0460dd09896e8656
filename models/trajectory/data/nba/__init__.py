"""Basketball plays tracked by the SportVU cameras. See docs/models/data.md."""

from .source import Nba

__all__ = ["Nba"]
