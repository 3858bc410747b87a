"""The CPU back end: Numba-compiled primitives, run tile by tile."""
