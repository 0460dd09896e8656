"""Code that the `trajectory` and `driving` tasks share. It imports neither."""
