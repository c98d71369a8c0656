"""The digest chain over a run's spec and events, and the seals that record it. docs/log.md gives the recipe."""

import json
from collections.abc import Sequence
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from banditlog.events import Array, Events, Note

BLOCK = 4096  # events
BLANK = (None, None, None, None)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Seal(NamedTuple):
    """The chain at the end of a block. If the state there is stored with it, `seal` covers both."""

    events: int
    pulls: int
    digest: bytes
    seal: bytes | None
    snapshot: bytes | None

    @property
    def intact(self) -> bool:
        return self.seal == (None if self.snapshot is None else sha256(self.digest + self.snapshot).digest())


def seal_of(events: int, pulls: int, digest: bytes, snapshot: bytes) -> Seal:
    """A large state is stored only every so many blocks, so that snapshots take about two bytes an event at most."""
    if (events // BLOCK) % (1 + len(snapshot) // (2 * BLOCK)):
        return Seal(events, pulls, digest, None, None)
    return Seal(events, pulls, digest, sha256(digest + snapshot).digest(), snapshot)


def spec_digest(text: str) -> bytes:
    return sha256(text.encode(errors="surrogateescape")).digest()


def origin(spec: bytes, repetition: int) -> bytes:
    """The digest of a run that has no events yet, from the digest of its spec."""
    return sha256(spec + repetition.to_bytes(8, "little", signed=True)).digest()


class Chain:
    """A digest that grows by any batches of events, from the start of a block."""

    def __init__(self, digest: bytes) -> None:
        self._begin(digest)

    def _begin(self, digest: bytes) -> None:
        self.digest, self._numbers, self._notes = digest, sha256(digest), sha256()

    def add(self, events: Events) -> None:
        for part in events.split(BLOCK):
            timed = all(map(itemgetter(1), part.notes))  # then none is blank, and this is the quicker way to know
            self.extend(part.numbers, part.notes if timed else [note for note in part.notes if note[1:] != BLANK])
            if part.stop % BLOCK == 0:
                self._begin(self.digest)

    def extend(self, numbers: Array, notes: Sequence[Note] = ()) -> bytes:
        """Add events that lie within the current block."""
        self._numbers.update(numbers)  # type: ignore[arg-type]
        if notes:
            self._notes.update(f"{_encode(notes)[1:-1]},".encode())
        closed = self._numbers.copy()
        closed.update(self._notes.digest())
        self.digest = closed.digest()
        return self.digest
