"""TAROT's proxy tasks, which predict whether a path such as SLSS connects two lane segments."""
