"""Metrics for trajectory forecasts."""
