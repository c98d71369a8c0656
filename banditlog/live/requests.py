"""Checking what the caller of a live run hands in, before anything is written."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Integral
from typing import Any
from uuid import UUID

import attrs

from banditlog.errors import BanditlogError, brief
from banditlog.spec import limits
from banditlog.spec.catalogue import PolicyLike, load_policy
from banditlog.spec.environment import arms_from
from banditlog.spec.reading import CheckedValue
from banditlog.spec.run import MAX_SEED, RunSpec, range_from


def _plain(value: Any) -> Any:
    """What JSON lacks, but contexts often hold."""
    if isinstance(value, UUID | date):
        return value.isoformat() if isinstance(value, date) else str(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"not a {type(value).__name__}")
    return value.tolist()


_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True, allow_nan=False, default=_plain).encode


def live_spec(
    name: str,
    policy: PolicyLike,
    arms: int | Sequence[str],
    wait: float | None,
    reward_range: tuple[float, float] | None,
    default_reward: float | None,
    seed: int | None,
    horizon: int | None,
) -> RunSpec:
    if CheckedValue(name, "", "name").name().isdigit():
        raise BanditlogError(f"name: {name!r} would be taken for a run's number; add a letter")
    bounds = None if reward_range is None else range_from(CheckedValue(reward_range, name, "reward_range"))
    spec = RunSpec(
        source="live",
        name=name,
        arms=arms_from(CheckedValue(arms, name, "arms")),
        reward_range=bounds,
        policy=(loaded := load_policy(policy)),
        horizon=None if horizon is None else CheckedValue(horizon, name, "horizon").whole(1, limits.STEPS),
        seed=secrets.randbits(64) if seed is None else CheckedValue(seed, name, "seed").whole(0, MAX_SEED),
    )
    spec.check_fits(loaded)
    if wait is None:
        return spec
    default = CheckedValue(default_reward, name, "default_reward").otherwise(0).number(*bounds or ())
    return attrs.evolve(
        spec, wait=CheckedValue(wait, name, "wait (seconds)").number(1e-6, 1e10), default_reward=default
    )


def checked_keys(keys: Iterable[str]) -> list[str]:
    """Keys as text; a whole number or a UUID stands for its digits."""
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        raise BanditlogError(f"keys: must be a list of keys, not {brief(keys)}")
    listed = list(keys)
    if len(listed) > limits.BATCH:
        raise BanditlogError(f"a batch may have at most {limits.BATCH:,} entries")
    plain = set(map(type, listed)) == {str} and all(listed) and max(map(len, listed)) <= limits.NAME_LENGTH
    if plain and "".join(listed).isprintable():
        return listed
    return [
        str(key) if isinstance(key, Integral | UUID) else str(CheckedValue(key, "", "key").name()) for key in listed
    ]


def checked_rewards(
    keys: Sequence[str], rewards: Sequence[Any], reward_range: tuple[float, float] | None
) -> list[float]:
    low, high = reward_range or (-limits.MAGNITUDE, limits.MAGNITUDE)
    return [
        reward + 0.0
        if type(reward) in (float, int, bool) and low <= reward <= high
        else _unusual(key, reward, low, high)
        for key, reward in zip(keys, rewards, strict=True)
    ]


def _unusual(key: str, reward: Any, low: float, high: float) -> float:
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
        raise BanditlogError(f"context: may have at most {limits.CONTEXT_LENGTH:,} characters as JSON")
    return text


def fresh_keys(step: int, count: int) -> list[str]:
    """Keys that sort by step, which keeps their index compact, and that cannot be guessed from one another."""
    noise = secrets.token_bytes(6 * count).hex(" ", 6).split()
    return list(map("%010d-%s".__mod__, enumerate(noise, step)))


def names(arms: str | Iterable[str]) -> list[str]:
    return [arms] if isinstance(arms, str) else [str(arm) for arm in arms]
