"""Exceptions that the CLI prints as a message, without a traceback."""


class InputError(Exception):
    """Invalid input, detected before training starts. The command exits with status 2."""


class RunError(Exception):
    """A failure external to the study aborted the run. Finished results persist; the exit status is 1."""
