"""The page and its tables, drawn from results alone. Nothing here imports torch."""
