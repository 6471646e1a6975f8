"""What the launchers and the Python functions carry out."""
