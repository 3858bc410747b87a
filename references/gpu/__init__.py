"""The GPU back end: the same formulas as CUDA C, run through CuPy."""
