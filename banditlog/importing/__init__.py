"""Other systems' logs, read and checked."""
