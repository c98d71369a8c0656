"""Frozen records of what to run, and the TOML and formulas that they are read from."""
