"""The files and variables that training reads, which no cache key can know beforehand.

`watching` sees them, `guessing` adds what native code may have read unseen, `recording` turns both
into a `Reads`, and `checking` says whether training would read the same today.
"""
