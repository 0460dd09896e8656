"""The progress of a run, for the live display and for `status`."""
