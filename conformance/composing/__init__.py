"""What users' own operators are made of."""
