"""Run a PyTorch model, and judge each operator call on the inputs that it really got."""
