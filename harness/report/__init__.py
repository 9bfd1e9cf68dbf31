"""From results to what people read. words/ says it, and the modules here lay it out.

page.py makes the HTML, terminal.py the summary of a run, tables.py Markdown and CSV, and latex.py
a file for a paper.
"""
