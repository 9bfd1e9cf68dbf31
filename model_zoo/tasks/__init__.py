"""What a `Recipe` is trained on."""
