"""Parsing and validation of a YAML study file into a frozen Study."""
