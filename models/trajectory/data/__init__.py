"""Trajectory datasets, and the scene representation that the models consume."""

from .. import graph

# Editing a module under one of these prefixes invalidates the cached scenes.
FINGERPRINTED_MODULES = (__name__, graph.__name__)
