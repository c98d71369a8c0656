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

from banditlog.compiling.decorators import bits_of, compiled, inlined
from banditlog.events import Array, Events

ONE, NONE, FOLLOWS = 1, 2, 3
LARGE_ACTION = 63
MOST_WORDS = 16  # of one event
NO_TIMES, NO_MARKS = np.zeros(0, np.int64), np.zeros(0, np.bool_)


def packed(events: Events, last_propensity: float) -> tuple[Any, float]:
    """The words, and the last propensity that is written out among them or before them."""
    given: Any = events.notes.time
    times, untimed = NO_TIMES, NO_MARKS
    if given is not None:
        if None in given:
            untimed = np.array([time is None for time in given])
            given = [time or 0 for time in given]
        times = np.frombuffer(array("q", given), np.int64)  # unlike NumPy, this takes nothing but whole numbers
    words = np.empty(MOST_WORDS * len(events), np.uint16)
    used, last_propensity = _pack(events.numbers, events.start, times, untimed, last_propensity, words)
    return words[:used], last_propensity


@compiled
def _pack(
    numbers: Array, start: int, times: Array, untimed: Array, last_propensity: float, words: Array
) -> tuple[int, float]:
    used = 0
    for row in range(len(numbers)):
        event, first = numbers[row], used
        reward, propensity = event.reward, event.propensity
        used += 1
        reward_code = int(reward == 1)
        if reward != reward_code:
            reward_code = NONE if reward != reward else FOLLOWS
            if reward_code == FOLLOWS:
                used = _append(words, used, bits_of(reward), 4)
        if propensity == 1:
            propensity_code = ONE
        elif propensity != propensity:
            propensity_code = NONE
        elif propensity == last_propensity:
            propensity_code = 0
        else:
            propensity_code, last_propensity = FOLLOWS, propensity
            used = _append(words, used, bits_of(propensity), 4)
        has_step = event.step != start + row
        if has_step:
            used = _append(words, used, event.step, 2)
        has_time = len(times) > 0 and not (len(untimed) > 0 and untimed[row])
        if has_time:
            used = _append(words, used, times[row], 4)
        if event.action >= LARGE_ACTION:
            used = _append(words, used, event.action, 1)
        codes = event.kind | reward_code << 4 | propensity_code << 6 | has_step << 8 | has_time << 9
        words[np.uint64(first)] = codes | min(event.action, LARGE_ACTION) << 10
    return used, last_propensity


@inlined
def _append(words: Array, used: int, value: int, count: int) -> int:
    """Write `count` words of a value, the lowest first."""
    for word in range(count):
        words[np.uint64(used + word)] = np.int64(value) >> (16 * word)
    return used + count
