"""Next-token models, and generation from them."""
