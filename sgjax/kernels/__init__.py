"""The operations that dominate a training step.

Each has its definition in JAX, and may have a kernel in native/ that a CPU runs in its place.
Each takes and returns activations, and sums in float32.
"""
