"""Each source delivers a model for a seed."""
