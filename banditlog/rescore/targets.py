"""The policies that a log is re-scored for."""

from typing import Any

import attrs
import numpy as np

from banditlog.errors import SpecError, brief, unknown
from banditlog.events import Array
from banditlog.spec.catalogue import load_policy
from banditlog.spec.policy import Policy
from banditlog.spec.splits import is_split, shares_in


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
    if is_split(given):
        return FixedPolicy(given, _weights(given, arms))
    kind, colon, rest = given.partition(":") if isinstance(given, str) else ("", "", "")
    match kind.strip().lower():
        case "uniform" if not colon:
            return FixedPolicy("uniform", np.full(len(arms), 1 / len(arms)))
        case "column":
            return FixedPolicy(given, column=rest)
    policy = load_policy(given)
    policy.check_arms(arms)
    return policy


def _weights(split: str, arms: tuple[str, ...]) -> Array:
    weights = np.zeros(len(arms))
    for name, share in shares_in(split).items():
        arm = name if name in arms else name.strip()
        if arm not in arms:
            raise SpecError(f"{brief(split)}: {unknown('arm', arm, arms)}", code="unknown-arm")
        weights[arms.index(arm)] = share
    return weights / weights.sum()  # type: ignore[no-any-return]
