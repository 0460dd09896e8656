"""Dynamic neural relational inference (Graber and Schwing, 2020). See docs/models/dnri.md."""

from .model import Dnri, DnriSettings

__all__ = ["Dnri", "DnriSettings"]
