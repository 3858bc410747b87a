"""Call one library and bring the bits back. Adapters never judge."""
