"""The policies that a log is re-scored for."""

from typing import Any

import attrs
import numpy as np

from banditlog.errors import SpecError, brief, unknown
from banditlog.events import Array
from banditlog.spec.catalogue import load_policy
from banditlog.spec.policy import Policy


@attrs.frozen(eq=False)
class FixedPolicy:
    """A policy that does not learn: `weights` for the arms, or a context `column` with its chance of the logged arm."""

    name: str
    weights: Array | None = None
    column: str | None = None

    def shares(self, offers: Array) -> Array:
        """Its probabilities under each offer of arms: all 0 where none of its arms is on offer."""
        offered = offers * self.weights
        total = offered.sum(axis=1, keepdims=True)
        return offered / np.where(total > 0, total, 1)  # type: ignore[no-any-return]


def target_of(given: Any, arms: tuple[str, ...]) -> FixedPolicy | Policy:
    """Read `uniform`, `always:ARM`, `weights:a=0.2,b=0.8` or `column:NAME`. Anything else is a policy that learns."""
    kind, colon, rest = given.partition(":") if isinstance(given, str) else ("", "", "")
    match kind.strip().lower():
        case "uniform" if not colon:
            return FixedPolicy("uniform", np.full(len(arms), 1 / len(arms)))
        case "always":
            weights = np.zeros(len(arms))
            weights[_action(given, rest, arms)] = 1
            return FixedPolicy(given, weights)
        case "weights":
            return FixedPolicy(given, _weights(given, rest, arms))
        case "column":
            return FixedPolicy(given, column=rest)
    return load_policy(given)


def _action(given: str, name: str, arms: tuple[str, ...]) -> int:
    name = name if name in arms else name.strip()
    if name not in arms:
        raise SpecError(f"{brief(given)}: {unknown('arm', name, arms)}", code="unknown-arm")
    return arms.index(name)


def _weights(given: str, pairs: str, arms: tuple[str, ...]) -> Array:
    weights = np.full(len(arms), np.nan)
    for pair in pairs.split(","):
        name, equals, text = pair.rpartition("=")
        try:
            weight = float(text) if equals else np.nan
        except ValueError:
            weight = np.nan
        if not 0 <= weight <= 1:
            raise SpecError(f"{brief(given)}: write each as arm=probability, as in weights:a=0.2,b=0.8")
        action = _action(given, name, arms)
        if not np.isnan(weights[action]):
            raise SpecError(f"{brief(given)}: names arm {arms[action]!r} twice")
        weights[action] = weight
    total = np.nansum(weights)
    if abs(total - 1) > 0.0101:  # three times 0.33 will do
        raise SpecError(f"{brief(given)}: the probabilities add up to {total:g}, not 1")
    return np.nan_to_num(weights) / total  # type: ignore[no-any-return]
