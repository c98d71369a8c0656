"""The Merkle tree of RFC 9162, section 2.1, grown one leaf at a time.

A tree of n leaves is known by its peaks: the roots of its full subtrees, one for each 1 in the binary digits of n. Its
edge is the peaks of all leaves but the last, and then that leaf.
"""

from collections.abc import Sequence
from hashlib import sha256

HASH_BYTES = 32


def leaf(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root(hashes: Sequence[bytes]) -> bytes:
    """Of a tree with these peaks, or with this edge."""
    if not hashes:
        return sha256().digest()
    found = hashes[-1]
    for left in hashes[-2::-1]:
        found = _node(left, found)
    return found


def split(edge: bytes) -> list[bytes]:
    return [edge[start : start + HASH_BYTES] for start in range(0, len(edge), HASH_BYTES)]


def peaks_after(edge: bytes, leaves: int) -> list[bytes]:
    """The peaks of the tree that has this edge and this many leaves."""
    return _merged(split(edge), leaves) if leaves else []


def _merged(edge: list[bytes], leaves: int) -> list[bytes]:
    while leaves % 2 == 0 and len(edge) > 1:
        edge[-2:] = [_node(edge[-2], edge[-1])]
        leaves //= 2
    return edge


class Tree:
    def __init__(self) -> None:
        self.leaves = 0
        self.peaks: list[bytes] = []

    def add(self, leaf_hash: bytes) -> None:
        self.leaves += 1
        self.peaks = _merged([*self.peaks, leaf_hash], self.leaves)
