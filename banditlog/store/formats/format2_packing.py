"""Format 2's packing of events into 16-bit words, because hashing takes time by the byte. Many pulls take one word.

An event's first word says what follows it, in this order:

    bits 0-3    the kind
    bits 4-5    the reward: 0 and 1 are themselves, 2 is none, and with 3 it follows as a double
    bits 6-7    the propensity: 0 is the last one that followed in this block, and 1, 2 and 3 are as for the reward
    bit 8       the step follows in 32 bits, because it is not the seq
    bit 9       a time follows in 64 bits
    bits 10-15  the action; with 63, it follows in a word
"""

from array import array
from typing import Any

import numpy as np

from banditlog.compiling.decorators import SameTypes, bits_of, compiled, inlined
from banditlog.events import Array, Events
from banditlog.store.formats.interface import BLOCK

FOLLOWS = 3
LARGE_ACTION = 63
MOST_WORDS = 16  # of one event
LAST_DECISION_KIND = 2
NO_TIMES, NO_MARKS, NO_SALTS = np.zeros(0, np.int64), np.zeros(0, np.bool_), np.zeros((0, 2), np.int64)

HEAD_WORDS = 5  # of 64 bits: two of salt, the step and the action, the propensity, the time. What is missing is 0


class Packer:
    """Packs the events of one block, in any batches. Its arrays are made once, since a batch is often one event."""

    def __init__(self) -> None:
        self._last_propensity = 0.0
        self._words = np.empty(MOST_WORDS * BLOCK, np.uint16)
        self._heads = np.empty(BLOCK * HEAD_WORDS, np.int64)
        self._word_bytes, self._head_bytes = self._words.data, self._heads.view(f"V{8 * HEAD_WORDS}")
        self._times = array("q", bytes(8 * BLOCK))  # unlike NumPy, `array` takes nothing but whole numbers
        self._whole_times = np.frombuffer(self._times, np.int64)

    def pack(self, events: Events, salts: Array = NO_SALTS) -> tuple[memoryview, list[bytes]]:
        """The words, which hold until the next call; and with salts, the head of each decision's commitment."""
        numbers, untimed = events.numbers, NO_MARKS
        times: Any = events.notes.time
        if times and None in times:
            untimed = np.array([time is None for time in times])
            times = [time or 0 for time in times]
        if times:
            self._times[: len(times)] = array("q", times)
        used, self._last_propensity, decided = _pack_events(
            numbers,
            events.start,
            self._whole_times if times else NO_TIMES,
            untimed,
            self._last_propensity,
            salts,
            self._words,
            self._heads,
        )
        return self._word_bytes[:used], self._head_bytes[:decided].tolist() if decided else []

    def pack_one(self, event: Array, seq: int, time: Array, salts: Array) -> tuple[memoryview, bytes | None]:
        """The same for one event with its time."""
        used, self._last_propensity, decided = _pack_one(
            event, seq, time, NO_MARKS, self._last_propensity, salts, self._words, self._heads
        )
        return self._word_bytes[:used], self._head_bytes.item(0) if decided else None


def packed_blocks(numbers: Array, start: int) -> tuple[Any, list[int]]:
    """For runs without times, in rows that start with a block: their words, and the edges of each block's words."""
    runs, length = numbers.shape
    words = np.empty(MOST_WORDS * numbers.size, np.uint16)
    ends = np.zeros(1 + runs * -(-length // BLOCK), np.int64)
    _pack_blocks(numbers, start, words, ends)
    return words, ends.tolist()


@compiled
def _pack_blocks(numbers: Array, start: int, words: Array, ends: Array) -> None:
    done = 0
    for run in range(len(numbers)):
        for first in range(0, numbers.shape[1], BLOCK):
            block = numbers[run, first : first + BLOCK]
            used, _ = _pack(block, start + first, None, None, 0.0, words[ends[done] :])
            ends[done + 1] = ends[done] + used
            done += 1


@compiled
def _pack_events(
    numbers: Array, start: int, times: Array, untimed: Array, last: float, salts: Array, words: Array, heads: Array
) -> tuple[int, float, int]:
    used, last = _pack(numbers, start, times, untimed, last, words)
    decided = 0
    if len(salts):
        for row in range(len(numbers)):
            event, salt = numbers[row], salts[(start + row) % BLOCK]
            if event.kind <= LAST_DECISION_KIND:
                head = heads[decided * HEAD_WORDS :]
                head[0], head[1] = salt[0], salt[1]
                head[2] = np.int64(event.step) | np.int64(event.action) << 32
                head[3] = bits_of(event.propensity) if event.propensity == event.propensity else 0
                head[4] = times[row] if len(times) else 0
                decided += 1
    return used, last, decided


_pack_one = SameTypes(_pack_events)


@inlined
def _pack(
    numbers: Array, start: int, times: Array | None, untimed: Any, last_propensity: float, words: Array
) -> tuple[int, float]:
    used = 0
    for row in range(len(numbers)):
        event = numbers[row]
        kind, action, step, reward, propensity = event.kind, event.action, event.step, event.reward, event.propensity
        has_step, has_time = step != start + row, False
        if times is not None:
            has_time = len(times) > 0 and not (len(untimed) > 0 and untimed[row])
        # The codes are worked out without a jump, because rewards of 0 and 1 come at random, as do propensities.
        is_own_code = (propensity == 1) | (propensity != propensity)
        propensity_code = 1 + (propensity != 1) if is_own_code else FOLLOWS * (propensity != last_propensity)
        last_propensity = last_propensity if is_own_code else propensity
        is_one = reward == 1
        if (reward == is_one) & (action < LARGE_ACTION) & (not has_step) & (not has_time):  # a shortcut for most pulls
            used = _append(words, used, kind | is_one << 4 | propensity_code << 6 | action << 10, 1)
            if not is_own_code:
                _append(words, used, bits_of(propensity), 4)
                used += 4 * (propensity_code == FOLLOWS)
            continue
        reward_code = FOLLOWS - 3 * (reward == 0) - 2 * is_one - (reward != reward)
        codes = kind | reward_code << 4 | propensity_code << 6 | has_step << 8 | has_time << 9
        used = _append(words, used, codes | min(action, LARGE_ACTION) << 10, 1)
        if reward_code == FOLLOWS:
            used = _append(words, used, bits_of(reward), 4)
        if propensity_code == FOLLOWS:
            used = _append(words, used, bits_of(propensity), 4)
        if has_step:
            used = _append(words, used, step, 2)
        if times is not None and has_time:
            used = _append(words, used, times[row], 4)
        if action >= LARGE_ACTION:
            used = _append(words, used, action, 1)
    return used, last_propensity


@inlined
def _append(words: Array, used: int, value: int, count: int) -> int:
    """Write `count` words of a value, the lowest first."""
    for word in range(count):
        words[np.uint64(used + word)] = np.int64(value) >> (16 * word)
    return used + count
