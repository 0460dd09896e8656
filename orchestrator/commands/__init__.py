"""One module per command, and the terminal progress display."""
