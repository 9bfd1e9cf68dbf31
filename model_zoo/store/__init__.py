"""Checkpoints on disk and in mirrors. Nothing here knows about sources."""
