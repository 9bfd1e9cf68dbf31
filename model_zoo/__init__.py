"""Where models come from: recipes, training, and the safetensors store."""
