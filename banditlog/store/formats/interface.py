"""What every format provides, and the records that they share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from banditlog.events import Array, Events
from banditlog.spec.run import RunSpec
from banditlog.spec.snapshot import Snapshot

BLOCK = 4096  # events are hashed and sealed in blocks of this many


class DigestState(NamedTuple):
    """A run's digest, and whatever else its format needs to go on from the end of a block."""

    digest: bytes
    tree: bytes | None = None


class Seal(NamedTuple):
    """The digest at the end of a block. If the state there is stored with it, `seal` covers both."""

    events: int
    pulls: int
    digest: bytes
    seal: bytes | None
    snapshot: bytes | None
    tree: bytes | None


class Block(Protocol):
    """The hashing of one block, whose events may come in any batches."""

    def add(self, events: Events) -> None: ...

    def state(self) -> DigestState: ...


class Format(Protocol):
    """A module of this package."""

    NUMBER: int
    NOTES: tuple[str, ...]  # the fields of `Notes` that its digest covers

    def spec_text(self, spec: RunSpec) -> str: ...

    def snapshot_bytes(self, snapshot: Snapshot) -> bytes: ...

    def snapshot_from(self, data: bytes, spec: RunSpec) -> Snapshot: ...

    def seal_over(self, digest: bytes, snapshot: bytes) -> bytes: ...

    def result_blobs(self, curves: Array, tallies: Array) -> tuple[list[bytes], list[bytes]]: ...

    def extended(self, before: Sequence[DigestState], start: int, numbers: Array) -> list[DigestState]:
        """Go on through simulated events from seq `start`, where a block begins. `numbers` has a row for each run."""

    def open_block(self, before: DigestState, index: int) -> Block:
        """`index` counts the run's earlier blocks in this format."""
