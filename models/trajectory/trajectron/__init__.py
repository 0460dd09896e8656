"""The Trajectron (Ivanovic and Pavone, 2019). See docs/models/trajectron.md."""

from .model import Trajectron, TrajectronSettings

__all__ = ["Trajectron", "TrajectronSettings"]
