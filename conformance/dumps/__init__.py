"""`conformance judge`: tensors that any program dumped to files."""
