"""Jobs, seeds, searches and selection. This layer performs no I/O."""
