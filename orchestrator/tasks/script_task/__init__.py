"""A training script as the task: its command line, its process and its metric reports."""
