"""Checks as pytest tests. `conformance.plugin` has the options."""
