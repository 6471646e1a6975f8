"""Speed and memory, beside a PyTorch baseline. Run from a checkout; not installed."""
