"""Search strategies: which configuration to train next, and when to prune a trial."""
