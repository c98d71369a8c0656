"""Lengths of time, as they are typed: 600, 10m, 2h or 7d."""

import re

SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds_in(text: str) -> float | None:
    """None if the text is no length of time."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(|s|m|min|h|d)\s*", text.lower())
    return float(match[1]) * SECONDS[match[2]] if match else None
