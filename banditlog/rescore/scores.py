"""What re-scoring is asked, and what it answers."""

import attrs

from banditlog.spec.run import RunSpec


@attrs.frozen
class Settings:
    """What every estimate of one call shares. `alpha` is each policy's part of the 5%."""

    spec: RunSpec
    arms: tuple[str, ...]
    reward_range: tuple[float, float] | None
    floor: float | None
    horizon: int
    alpha: float

    @property
    def logger_known(self) -> bool:
        """Whether the run has its policy, and so every arm's probability at every decision."""
        return self.spec.policy is not None

    @property
    def bottom(self) -> float:
        return self.reward_range[0] if self.reward_range else 0.0

    @property
    def span(self) -> float:
        return self.reward_range[1] - self.reward_range[0] if self.reward_range else 1.0

    def reward(self, unit: float) -> float:
        """A reward from its place in the range, 0 to 1."""
        return float(self.bottom + self.span * unit)


@attrs.frozen
class HeavyRow:
    """A decision, and its share of the total weight."""

    step: int
    arm: str
    propensity: float
    share: float


@attrs.frozen(kw_only=True)
class Score:
    """The reward per decision that `policy` would have earned, in one `group` of the decisions or in all.

    `estimate` is None where the log cannot tell, and `verdict` then says why; the other figures stay wherever they can
    be computed. The intervals from `low` to `high` of the policies of one call hold together, at 95%.
    """

    policy: str
    group: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    ips: float | None = None
    snips: float | None = None
    dr: float | None = None
    ess: float | None = None
    verdict: str = ""

    logged: float | None = None  # what the logged policy earned on the same decisions
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    mean_weight: float | None = None
    unsupported: float | None = None  # the share of its choices that the logger is known to have had no chance of
    heaviest: tuple[HeavyRow, ...] = ()
    truth: float | None = None  # of a fixed policy in a simulation

    kept: int | None = None  # events that the replay of a learner kept
    episodes: int | None = None
    horizon: int | None = None
    same_luck: float | None = None  # one sample: what a learner earns in place of a simulated run's policy

    scored: int = 0  # decisions; the three counts after it are of those left out of the whole run
    warmup: int = 0
    overrides: int = 0
    unscored: int = 0  # from the first one that is still open
