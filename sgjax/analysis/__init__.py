"""Intervals, plots and the report. Reads tables, never a model."""
