"""The TaskAdapter and Trainable interfaces, and an implementation of both for each task type."""
