"""Models that answer a question about a scene."""
