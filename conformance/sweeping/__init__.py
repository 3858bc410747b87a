"""`conformance sweep`: how accurate one operator is, everywhere."""
