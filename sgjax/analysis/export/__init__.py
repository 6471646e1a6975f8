"""Writes figures, LaTeX tables and TensorBoard events."""
