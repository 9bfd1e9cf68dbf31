"""Where models come from. A `ModelSource` is what a user declares, and opening it gives `Models`.

A new kind of source is one file with a subclass of each. pretrained.py is an example.
"""
