"""Fingerprints of a run's code, data and settings, the diff of two of them, and the code snapshot."""
