"""How format 2 hashes the notes of a block: keys, units and contexts through salted commitments, the rest as JSON."""

from collections.abc import Iterable, Sequence
from hashlib import blake2s, sha256, shake_128
from itertools import compress, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from banditlog.errors import TamperedError
from banditlog.events import Events, decisions
from banditlog.store.formats import merkle
from banditlog.store.formats.format1 import compact_json
from banditlog.store.formats.interface import BLOCK

# Hashed as JSON, each with its seq and its name, so a field that is added here changes no digest of events without it.
PLAIN_NOTES = (
    *("amount", "change", "decisions", "excluded", "features"),
    *("offered", "outcome", "part", "probabilities", "weight"),
)
_plain_notes = attrgetter(*PLAIN_NOTES)

SEED_BYTES = 32
SALT_BYTES = 16
GROUP = 64  # commitments in one leaf of a block's own tree
SEPARATOR, NULL = b"\xff", b"\xfe"  # neither occurs in UTF-8


class NoteHashes:
    """The hash of a block's plain notes, and the tree of its commitments, from the seq of its salts on."""

    def __init__(self, seq: int, stored: bytes) -> None:
        """`stored` is a seed, or else a salt for each event of the block and one for the block itself."""
        length = SALT_BYTES * (BLOCK + 1)
        if len(stored) not in (SEED_BYTES, length):
            raise TamperedError(f"the salts at event {seq} are malformed", seq)
        salts = shake_128(stored).digest(length) if len(stored) == SEED_BYTES else stored
        self.salts = np.frombuffer(salts, "<i8").reshape(-1, 2).copy()  # each in two halves
        self.own_salt = salts[-SALT_BYTES:] + seq.to_bytes(8, "little")
        self._plain = sha256()
        self._groups = merkle.Tree()
        self._last_group, self._in_last_group = sha256(merkle.LEAF), 0
        self.plain_digest = self._plain.digest()
        self._root: bytes | None = None

    def add(self, events: Events, heads: list[bytes]) -> None:
        """`heads` has the salt and the numbers of each decision."""
        if any(_plain_notes(events.notes)):
            self._add_plain(events)
        notes = events.notes
        if heads or notes.key or notes.unit or notes.context:
            self._add_commitments(commitments(events, heads))

    def add_one(self, head: bytes, key: str | None, context: str | None) -> None:
        """A decision that has no other notes."""
        texts = (NULL if key is None else key.encode(), NULL, NULL if context is None else context.encode())
        self._add_to_group(blake2s(SEPARATOR.join((head, *texts))).digest(), 1)

    def commitments_root(self) -> bytes:
        if not self._root:
            peaks = self._groups.peaks
            self._root = merkle.root([*peaks, self._last_group.digest()] if self._in_last_group else peaks)
        return self._root

    def _add_commitments(self, new: list[bytes]) -> None:
        taken = 0
        while taken < len(new):
            part = new[taken : taken + GROUP - self._in_last_group]
            self._add_to_group(b"".join(part), len(part))
            taken += len(part)

    def _add_to_group(self, joined: bytes, count: int) -> None:
        self._last_group.update(joined)
        self._in_last_group += count
        self._root = None
        if self._in_last_group == GROUP:
            self._groups.add(self._last_group.digest())
            self._last_group, self._in_last_group = sha256(merkle.LEAF), 0

    def _add_plain(self, events: Events) -> None:
        plain = [
            (seq, name, value)
            for name, values in zip(PLAIN_NOTES, _plain_notes(events.notes), strict=True)
            for seq, value in enumerate(values or (), events.start)
            if value is not None
        ]
        if plain:
            self._plain.update(f"{compact_json(sorted(plain))[1:-1]},".encode())
            self.plain_digest = self._plain.digest()


def commitments(events: Events, heads: list[bytes]) -> list[bytes]:
    """One for each decision, from its head and its texts.

    This is the slow part of hashing. So it works column by column, and with BLAKE2s, which is quick to call.
    """
    notes = events.notes
    decided = None if len(heads) == len(events.numbers) else decisions(events.numbers).tolist()
    texts = [_encoded(values, decided, events.start) for values in (notes.key, notes.unit, notes.context)]
    found = list(map(blake2s.digest, map(blake2s, map(SEPARATOR.join, zip(heads, *texts, strict=False)))))
    return _with_kept(found, events) if notes.commitment else found


def _encoded(values: Sequence[Any] | None, decided: list[bool] | None, start: int) -> Iterable[bytes]:
    """The decisions' values of one note. `decided` marks the decisions, unless all the events are."""
    if values is None:
        return repeat(NULL)
    chosen = values if decided is None else list(compress(values, decided))
    if decided and len(chosen) - chosen.count(None) != len(values) - values.count(None):
        raise TamperedError(f"an event from {start} on has a key, unit or context, but is no decision", start)
    try:
        return list(map(str.encode, chosen))
    except (TypeError, UnicodeEncodeError):  # a None; or a surrogate, for a byte that an edit made and UTF-8 lacks
        return [NULL if text is None else text.encode("utf-8", "surrogatepass") for text in chosen]


def _with_kept(found: list[bytes], events: Events) -> list[bytes]:
    """A decision whose key, unit and context were erased has its commitment stored in their place."""
    notes = events.notes
    for place, row in enumerate(np.flatnonzero(decisions(events.numbers)).tolist()):
        erased = all(values is None or values[row] is None for values in (notes.key, notes.unit, notes.context))
        if erased and notes.commitment and (kept := notes.commitment[row]):
            found[place] = kept
    return found
