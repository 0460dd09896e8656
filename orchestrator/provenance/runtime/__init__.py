"""Runs inside each Python process of a job, so it uses only the standard library of Python 3.10."""
