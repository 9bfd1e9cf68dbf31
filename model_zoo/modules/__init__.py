"""A module of the user's own: how it is built, stored, restored, and checked to be the same."""
