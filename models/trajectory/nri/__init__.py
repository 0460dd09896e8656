"""Neural relational inference (Kipf et al., 2018). See docs/models/nri.md."""

from .model import Nri, NriSettings

__all__ = ["Nri", "NriSettings"]
