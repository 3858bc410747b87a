"""Baselines, and the release gate that compares with one."""
