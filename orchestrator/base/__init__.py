"""Errors, formatting, config values and the public task types. Imports no other layer."""
