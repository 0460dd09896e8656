"""Fuzzy query attention (Kamra et al., 2020). See docs/models/fqa.md."""

from .model import Fqa, FqaSettings

__all__ = ["Fqa", "FqaSettings"]
