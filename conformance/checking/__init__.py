"""Check a user's own function."""
