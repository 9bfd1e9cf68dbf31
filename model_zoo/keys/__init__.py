"""What decides whether a stored model is still current."""
