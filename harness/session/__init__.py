"""One pytest run: planning it, measuring its claims, and writing what it found."""
