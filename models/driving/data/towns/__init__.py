"""Synthetic towns, so that a study runs without a download."""

from .source import Towns

__all__ = ["Towns"]
