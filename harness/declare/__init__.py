"""What a study's author writes."""
