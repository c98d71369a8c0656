"""Reading a journal without SQLite, which would play it. https://sqlite.org/fileformat2.html has the format."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

HEADER = struct.Struct(">I 4x I 4x 8s II")  # magic number, page size, salt, checksum
FRAME = struct.Struct(">I I 8s II")  # page, the log's size if this frame commits, salt, checksum
BYTE_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}  # of the checksums, by magic number
PAGE_SIZES = [1 << power for power in range(9, 17)]


class Commit(NamedTuple):
    endings: dict[int, bytes]  # the last bytes of each page that it wrote. Pages count from 1
    page_count: int  # of the whole log afterwards
    page_size: int


def header_of(journal: int) -> bytes:
    """It changes whenever the journal is emptied or starts again."""
    return os.pread(journal, HEADER.size, 0)


def commits(journal: int, ending: int, *, verify: bool) -> Iterator[Commit]:
    """The commits that SQLite would play. Without `verify`, which is slow, half-written ones may follow them."""
    header = header_of(journal)
    if len(header) < HEADER.size:
        return
    magic, page_size, salt, *checksum = HEADER.unpack(header)
    if magic not in BYTE_ORDERS or page_size not in PAGE_SIZES:
        return
    if verify and checksum != _checksum(header[:-8], [0, 0], BYTE_ORDERS[magic]):
        return
    endings = {}
    position, length = HEADER.size, FRAME.size + page_size
    while len(frame := os.pread(journal, length, position)) == length:
        page, page_count, frame_salt, *frame_checksum = FRAME.unpack_from(frame)
        if frame_salt != salt:  # it is left over from before the journal started again
            return
        if verify and frame_checksum != _checksum(frame[:8] + frame[FRAME.size :], checksum, BYTE_ORDERS[magic]):
            return
        endings[page] = frame[-ending:]
        if page_count:
            yield Commit(endings, page_count, page_size)
            endings = {}
        position, checksum = position + length, frame_checksum


def _checksum(data: bytes, start: list[int], byte_order: str) -> list[int]:
    first, second = start
    for even, odd in struct.iter_unpack(f"{byte_order}II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return [first, second]
