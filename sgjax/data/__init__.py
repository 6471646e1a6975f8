"""Vocabularies, packing, and the files that users bring or take away."""
