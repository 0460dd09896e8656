"""Scene graphs and labels, preprocessed once and memory-mapped by every job."""
