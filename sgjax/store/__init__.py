"""The sweep directory: records, checkpoints and the tables that derive from them."""
