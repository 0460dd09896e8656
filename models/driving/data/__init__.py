"""Driving scenes: the data model, the dataset readers and a synthetic generator."""
