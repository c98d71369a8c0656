"""Simulating studies into a log."""
