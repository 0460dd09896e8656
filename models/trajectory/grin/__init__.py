"""The generative relation and intention network (Li et al., 2021). See docs/models/grin.md."""

from .model import Grin, GrinSettings

__all__ = ["Grin", "GrinSettings"]
