"""Operator definitions and their variants, by family."""
