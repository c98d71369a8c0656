"""The Merkle tree of RFC 9162, section 2.1, grown one leaf at a time.

A tree of n leaves is known by its peaks: the roots of its full subtrees, one for each 1 in the binary digits of n. Its
edge is the peaks of all leaves but the last, and then that leaf.
"""

from collections.abc import Sequence
from hashlib import sha256

HASH_BYTES = 32
LEAF, NODE = b"\x00", b"\x01"


def root(hashes: Sequence[bytes]) -> bytes:
    """Of a tree with these peaks, or with this edge."""
    if not hashes:
        return sha256().digest()
    found = hashes[-1]
    for left in hashes[-2::-1]:
        found = sha256(NODE + left + found).digest()
    return found


def split(edge: bytes) -> list[bytes]:
    return [edge[start : start + HASH_BYTES] for start in range(0, len(edge), HASH_BYTES)]


def peaks(edge: list[bytes], leaves: int) -> list[bytes]:
    """Of the tree that has this edge and this many leaves."""
    if not leaves:
        return []
    while leaves % 2 == 0 and len(edge) > 1:
        edge = [*edge[:-2], sha256(NODE + edge[-2] + edge[-1]).digest()]
        leaves //= 2
    return edge


class Tree:
    def __init__(self) -> None:
        self.leaves = 0
        self.peaks: list[bytes] = []

    def add(self, leaf_hash: bytes) -> None:
        self.leaves += 1
        self.peaks = peaks([*self.peaks, leaf_hash], self.leaves)
