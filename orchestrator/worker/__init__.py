"""Runs each job in a process of its own: the fork server, the training loop, the timeout and the result."""
