"""`conformance.parity`: two implementations of one operator, or a PyTorch model and its JAX port."""
