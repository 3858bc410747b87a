"""The CPU back end: compiled primitives, run tile by tile."""
