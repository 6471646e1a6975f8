"""Reads users' files of source and target pairs."""
