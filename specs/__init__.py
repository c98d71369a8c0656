"""The built-in policies and experiments."""
