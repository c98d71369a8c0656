"""Timing things in turn, so that a busy moment of the machine hits each alike, and printing the ratio."""

import subprocess
import sys
import time
from itertools import count
from statistics import median

ROUNDS = 5
_numbers = count()


def fresh(folder):
    """A path for a new log. Those made before are deleted."""
    for old in folder.glob("fresh-*"):
        old.unlink()
    return folder / f"fresh-{next(_numbers)}.db"


def seconds(work, *arguments, clock=time.perf_counter, **settings):
    start = clock()
    work(*arguments, **settings)
    return clock() - start


def in_turn(*contenders, rounds=ROUNDS):
    """Each contender returns one figure a round. A first round warms the caches and is dropped."""
    return [figures[1:] for figures in zip(*([each() for each in contenders] for _ in range(rounds + 1)), strict=True)]


def process(line):
    """Wall seconds of a command."""
    return seconds(
        subprocess.run, list(map(str, line)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def peak(line):
    """Peak megabytes of a command. A child's figure starts at its parent's, so a small process starts it."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script, *map(str, line)]))


def figure(value, unit):
    if unit == "/s":
        return f"{value / 1e6:.3g} M/s" if value >= 1e6 else f"{value / 1e3:.3g} k/s"
    if unit == "s" and value < 0.01:
        return f"{value * 1e6:.0f} µs"
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"


def row(job, ours, beside, theirs, unit):
    """A line of the table. The ratio is the median of the rounds' own ratios."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    ratio = median(ratios)
    spread = f" ({min(ratios):.3g} to {max(ratios):.3g})" if len(ratios) > 1 else ""
    cells = (job, figure(median(ours), unit), f"{beside}: {figure(median(theirs), unit)}", f"{ratio:.3g}{spread}")
    return "| " + " | ".join(cells) + " |"
