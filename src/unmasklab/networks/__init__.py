"""The transformer, its position schemes, and checkpoints as denoisers. Only `shape` works without torch."""
