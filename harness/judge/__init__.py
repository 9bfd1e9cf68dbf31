"""Verdicts, results, baselines and the regression gate. Nothing here imports torch."""
