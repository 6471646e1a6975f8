"""What the sequence-to-sequence families share: their settings, loss and scoring."""
