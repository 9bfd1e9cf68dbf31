"""The one place that puts results into words, for every kind of output.

From the smallest pieces up: plain.py, digits.py, vocabulary.py, phrases.py and sentences.py.
"""
