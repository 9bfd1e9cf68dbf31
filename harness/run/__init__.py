"""Running claims: planning, training and measuring, for any caller. Start with engine.py."""
