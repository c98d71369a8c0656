"""A clock that tests can set, and the logs of release 0.1.0."""

import gzip
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
WAIT = 10
HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400


class Clock:
    """Stands in for the module `time` in `banditlog.live.clock`."""

    def __init__(self):
        self.microseconds = 1_800_000_000 * 10**6

    def advance(self, seconds):
        self.microseconds += round(seconds * 10**6)

    def time_ns(self):
        return self.microseconds * 1000


def released_log(name):
    """The bytes of a fixture."""
    stored = (FIXTURES / name).read_bytes()
    return gzip.decompress(stored) if name.endswith(".gz") else stored


def last_time(log, run):
    sql = "SELECT time FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1"
    return log.sql(sql, [log.find(run).run])[0]["time"]
