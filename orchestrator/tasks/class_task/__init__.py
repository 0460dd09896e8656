"""A Python class as the task."""
