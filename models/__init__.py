"""The shipped models, their data and their tasks."""
