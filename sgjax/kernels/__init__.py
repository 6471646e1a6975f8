"""The operations that dominate a training step."""
