"""The run directory: atomic writes, the lock, the manifest and the records."""
