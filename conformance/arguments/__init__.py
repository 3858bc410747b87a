"""The commands' arguments. These modules import nothing heavy, so that `--help` and a typo answer at once."""
