"""Checking what the caller of a live run hands in, before anything is written."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Integral
from typing import Any
from uuid import UUID

from banditlog.errors import BanditlogError, brief
from banditlog.spec import limits
from banditlog.spec.reading import CheckedValue


def _plain(value: Any) -> Any:
    """What JSON lacks, but contexts often hold."""
    if isinstance(value, UUID | date):
        return value.isoformat() if isinstance(value, date) else str(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"not a {type(value).__name__}")
    return value.tolist()


_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True, allow_nan=False, default=_plain).encode


def checked_keys(keys: Iterable[str]) -> list[str]:
    """Keys as text; a whole number or a UUID stands for its digits."""
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        raise BanditlogError(f"keys: must be a list of keys, not {brief(keys)}")
    listed = list(keys)
    if len(listed) > limits.BATCH:
        raise BanditlogError(f"a batch may have at most {limits.BATCH:,} entries", code="too-large")
    return listed if _are_plain_names(listed) else list(map(_checked_key, listed))


def _are_plain_names(keys: list[Any]) -> bool:
    """The usual case, checked for all keys at once."""
    if set(map(type, keys)) != {str} or not all(keys):
        return False
    return max(map(len, keys)) <= limits.NAME_LENGTH and "".join(keys).isprintable()


def _checked_key(key: Any) -> str:
    return str(key if isinstance(key, Integral | UUID) else CheckedValue(key, "", "key").name())


def checked_rewards(
    keys: Sequence[str], rewards: Sequence[Any], reward_range: tuple[float, float] | None
) -> list[float]:
    low, high = reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    checked = []
    for key, reward in zip(keys, rewards, strict=True):
        if type(reward) in (float, int, bool) and low <= reward <= high:
            checked.append(reward + 0.0)
        else:
            checked.append(_unusual_reward(key, reward, low, high))
    return checked


def _unusual_reward(key: str, reward: Any, low: float, high: float) -> float:
    """A NumPy number, or else one to refuse."""
    plain = reward.item() if getattr(reward, "shape", None) == () else reward
    return CheckedValue(int(plain) if isinstance(plain, bool) else plain, f"key {key!r}", "reward").number(low, high)


def context_text(context: Mapping[str, Any] | None) -> str | None:
    if context is None:
        return None
    try:
        text = _encode(dict(CheckedValue(context, "", "context").table()))
    except (TypeError, ValueError, RecursionError) as error:
        raise BanditlogError(f"context: may hold text, finite numbers, dates, lists and tables ({error})") from None
    if len(text) > limits.CONTEXT_LENGTH:
        raise BanditlogError(
            f"context: may have at most {limits.CONTEXT_LENGTH:,} characters as JSON", code="too-large"
        )
    return text


def fresh_keys(step: int, count: int) -> list[str]:
    """Keys that sort by step, which keeps their index compact, and that cannot be guessed from one another."""
    noise = secrets.token_bytes(6 * count).hex(" ", 6).split()
    return [f"{number:010}-{digits}" for number, digits in enumerate(noise, step)]


def names(arms: str | Iterable[str]) -> list[str]:
    return [arms] if isinstance(arms, str) else [str(arm) for arm in arms]
