"""The engine: plan, provision, measure and judge. It needs no pytest session."""
