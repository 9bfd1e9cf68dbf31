"""Where models come from: source → opened source → run → model.

source.py, opened.py and run.py define the first three. A new kind of source is one file with a
subclass of each, as in pretrained.py.
"""
