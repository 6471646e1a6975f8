"""Sweeps that decide their next runs from the last: finding, settling and tuning."""
