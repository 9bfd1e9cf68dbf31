"""The data in results.json and sweep.json. Start with claim.py.

A plain `str` field is masked in every shared file. common/privacy.py says what other types keep.
"""
