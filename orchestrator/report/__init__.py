"""Statistics, tables and the HTML report, computed from a run's records."""
