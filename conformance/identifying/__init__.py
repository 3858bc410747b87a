"""Probe a black box for its conventions."""
