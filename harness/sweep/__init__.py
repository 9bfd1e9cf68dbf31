"""Claims against a grid of recipe settings."""
