"""The bytes of format 2. docs/log.md has the recipe of its digest as a script.

Specs, snapshots and results are laid out as in format 1. The digest is new: it is the root of a Merkle tree of blocks,
and it covers each key, unit and context only through a salted commitment, which can outlive them.
"""

import json
import struct
from collections.abc import Sequence
from hashlib import sha256, shake_128
from itertools import repeat

from banditlog.errors import TamperedError
from banditlog.events import Events, Kind
from banditlog.spec.policy import Policy
from banditlog.spec.run import RunSpec
from banditlog.store.formats import format1, merkle
from banditlog.store.formats.format1 import compact_json
from banditlog.store.formats.interface import BLOCK, Checkpoint

NUMBER = 2
# Hashed as JSON, each with its seq and its name, so a field that is added here changes no digest of events without it.
PLAIN_NOTES = ("change", "decisions", "excluded", "features", "offered", "part", "probabilities", "weight")
NOTES: tuple[str, ...] = ("time", "key", "unit", "context", "commitment", *PLAIN_NOTES)

SEED_BYTES = 32
SALT_BYTES = 16
GROUP = 16  # commitments in one leaf of a block's own tree
DECISION = struct.Struct("<QIHdq")  # seq, step, action, propensity and time, as a commitment has them
SEPARATOR, NULL = b"\xff", b"\xfe"  # neither occurs in UTF-8
LAST_DECISION_KIND = int(Kind.OVERRIDE)
NOTHING = sha256().digest()

snapshot_bytes = format1.snapshot_bytes
snapshot_from = format1.snapshot_from
result_blobs = format1.result_blobs


def spec_text(spec: RunSpec) -> str:
    return compact_json({"format": NUMBER, **format1.spec_table(spec)})


def change_text(add: Sequence[str], retire: Sequence[str], policy: Policy | None) -> str:
    change = {"add": add, "retire": retire, "policy": format1.policy_table(policy) if policy else None}
    return json.dumps({key: value for key, value in change.items() if value})


def seal_over(digest: bytes, snapshot: bytes) -> bytes:
    """Unlike format 1's, so that a release that knows only that format never goes on from such a seal."""
    return sha256(b"\x02" + digest + snapshot).digest()


class Block:
    """One leaf of the run's tree. The first also covers the digest before it: the origin, or that of format 1."""

    def __init__(self, before: Checkpoint, index: int) -> None:
        self._earlier = merkle.peaks_after(before.tree or b"", index)
        self._content = sha256(b"" if index else before.digest)
        self._last_propensity = 0.0
        self._own_salt = self._salts = b""
        self._notes: NoteHashes | None = None

    def take_salts(self, seq: int, stored: bytes) -> None:
        """A row of table salts: a seed, or else a salt for each event of the block and one for the block itself."""
        length = SALT_BYTES * (BLOCK + 1)
        if len(stored) not in (SEED_BYTES, length):
            raise TamperedError(f"the salts at event {seq} are malformed", seq)
        self._salts = shake_128(stored).digest(length) if len(stored) == SEED_BYTES else stored
        self._own_salt = self._salts[-SALT_BYTES:] + seq.to_bytes(8, "little")
        self._notes = NoteHashes(self._salts)

    def add(self, events: Events) -> None:
        from banditlog.store.formats.packing import packed  # brings numba, which reading a spec must not wait for

        words, self._last_propensity = packed(events, self._last_propensity)
        self._content.update(words)
        if self._notes:
            self._notes.add(events)
        elif any(value is not None for values in events.notes.given().values() for value in values):
            raise TamperedError(f"the salts for event {events.start} are missing", events.start)

    def checkpoint(self) -> Checkpoint:
        """A proof of one commitment shows the hash of the content, which its own salt keeps from being guessed."""
        plain, commitments = self._notes.digests() if self._notes else (NOTHING, NOTHING)
        content = sha256(self._content.digest() + plain + self._own_salt).digest()
        edge = [*self._earlier, merkle.leaf(content + commitments)]
        return Checkpoint(merkle.root(edge), b"".join(edge))


class NoteHashes:
    """The hash of a block's plain notes, and the tree of its commitments."""

    def __init__(self, salts: bytes) -> None:
        self._salts = salts
        self._plain = sha256()
        self._groups = merkle.Tree()
        self._ungrouped: list[bytes] = []

    def add(self, events: Events) -> None:
        given = events.notes.given()
        plain = [
            (seq, name, value)
            for name in given.keys() & PLAIN_NOTES
            for seq, value in enumerate(given[name], events.start)
            if value is not None
        ]
        if plain:
            self._plain.update(f"{compact_json(sorted(plain))[1:-1]},".encode())
        waiting = self._ungrouped + commitments(events, self._salts)
        whole = len(waiting) - len(waiting) % GROUP
        for start in range(0, whole, GROUP):
            self._groups.add(merkle.leaf(b"".join(waiting[start : start + GROUP])))
        self._ungrouped = waiting[whole:]

    def digests(self) -> tuple[bytes, bytes]:
        last_group = [merkle.leaf(b"".join(self._ungrouped))] if self._ungrouped else []
        return self._plain.digest(), merkle.root(self._groups.peaks + last_group)


def commitments(events: Events, salts: bytes) -> list[bytes]:
    """One for each event with a key, unit or context, and for each decision with a time.

    An event whose three were erased has its commitment stored in their place.
    """
    numbers, notes, blank = events.numbers, events.notes, repeat(None)
    rows = zip(
        range(events.start, events.stop),
        numbers["kind"].tolist(),
        numbers["step"].tolist(),
        numbers["action"].tolist(),
        numbers["propensity"].tolist(),
        notes.time or blank,
        notes.key or blank,
        notes.unit or blank,
        notes.context or blank,
        notes.commitment or blank,
        strict=False,
    )
    found = []
    for seq, kind, step, action, propensity, time, key, unit, context, kept in rows:
        if key is None and unit is None and context is None:
            if kept is not None:
                found.append(kept)
                continue
            if kind > LAST_DECISION_KIND or time is None:
                continue
        place = seq % BLOCK * SALT_BYTES
        fields = (  # surrogates stand for bytes that are not UTF-8, which only an edit puts there
            salts[place : place + SALT_BYTES],
            DECISION.pack(seq, step, action, propensity if propensity == propensity else 0.0, time or 0),
            NULL if key is None else key.encode("utf-8", "surrogatepass"),
            NULL if unit is None else unit.encode("utf-8", "surrogatepass"),
            NULL if context is None else context.encode("utf-8", "surrogatepass"),
        )
        found.append(sha256(SEPARATOR.join(fields)).digest())
    return found


def open_block(before: Checkpoint, index: int) -> Block:
    return Block(before, index)
