"""The base forecaster: a heterogeneous graph transformer (Hu et al., 2020) with K regression branches."""

from .model import Hgt, HgtSettings

__all__ = ["Hgt", "HgtSettings"]
