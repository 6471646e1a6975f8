"""The operations that fill a training step."""
