"""The study files installed with the package, which the CLI resolves by name."""
