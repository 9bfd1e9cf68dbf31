"""Other people's weight files: finding them, reading them safely, and making models of them."""
