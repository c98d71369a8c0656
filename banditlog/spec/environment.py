"""A simulated environment: what each arm pays, how that changes, and when rewards arrive."""

import math
from collections import Counter
from typing import Any

import attrs

from banditlog.spec import limits
from banditlog.spec.reading import CheckedValue

MEANS_KEY = {"bernoulli": "probabilities", "binomial": "probabilities", "gaussian": "means"}
OWN_KEYS = {"bernoulli": (), "binomial": ("trials",), "gaussian": ("sd",)}
MOST_MEAN_DELAYS = 20  # a drawn delay is cut off at this many times its mean, which 2 in a billion reach


@attrs.frozen
class Draw:
    """Means drawn anew in each repetition: `uniform` between two numbers, or `normal` with that mean and sd."""

    family: str
    parameters: tuple[float, float]


@attrs.frozen
class Change:
    """New means from step `at` on. A gradual change drifts to them in a line from the change before it."""

    at: int
    means: tuple[float, ...]
    gradual: bool


@attrs.frozen
class Environment:
    """For binomial arms, `means` are the probabilities of one trial."""

    kind: str
    arms: tuple[str, ...]
    means: tuple[float, ...] | Draw
    trials: int = 1
    sd: tuple[float, ...] = ()
    changes: tuple[Change, ...] = ()
    walk: float = 0.0
    delay: int = 0
    batch: int = 1
    mean_delay: float = 0.0  # if above 0, each delay is drawn from an exponential distribution
    wait: int | None = None  # steps until a decision gets the default reward, which is 0
    report: str = "all"  # with "successes", a reward of 0 is never reported

    @property
    def reward_range(self) -> tuple[float, float] | None:
        return None if self.kind == "gaussian" else (0.0, float(self.trials))

    @property
    def late(self) -> bool:
        """Whether rewards are events of their own."""
        return self.delay > 0 or self.batch > 1 or self.mean_delay > 0 or self.wait is not None

    @property
    def longest_delay(self) -> int:
        """The most decisions that are made before one gets its reward or the default, batches aside."""
        if self.report == "successes":
            return self.wait or 0
        longest = self.delay + math.ceil(MOST_MEAN_DELAYS * self.mean_delay)
        return min(longest, self.wait or longest)

    @property
    def stationary(self) -> bool:
        return not self.changes and not self.walk

    def to_table(self) -> dict[str, Any]:
        """The environment as `environment_from` reads it, without the keys that are at their defaults."""
        key = MEANS_KEY[self.kind]
        means = {self.means.family: self.means.parameters} if isinstance(self.means, Draw) else self.means
        optional = {
            "changes": [{"at": each.at, key: each.means, "gradual": each.gradual} for each in self.changes],
            "walk": self.walk,
            "delay": {"exponential": self.mean_delay} if self.mean_delay else self.delay,
            "batch": self.batch if self.batch > 1 else None,
            "wait": self.wait,
            "report": self.report if self.report != "all" else None,
        }
        table = {"kind": self.kind, "arms": self.arms, key: means}
        table |= {name: getattr(self, name) for name in OWN_KEYS[self.kind]}
        return table | {name: value for name, value in optional.items() if value}


def environment_from(given: CheckedValue) -> Environment:
    """Check an [environment] table."""
    shared = ("kind", "arms", "changes", "walk", "delay", "batch", "wait", "report")
    given.table((*shared, "probabilities", "means", "trials", "sd"))
    if str(given["kind"].value).lower() == "normal":
        given["kind"].refuse("normal rewards are called 'gaussian' here")
    kind = given["kind"].choice(MEANS_KEY)
    key = MEANS_KEY[kind]
    strays = [name for name in given.table() if name not in (*shared, key, *OWN_KEYS[kind])]
    if strays:
        given[strays[0]].refuse(f"a {kind} environment takes {' and '.join((key, *OWN_KEYS[kind]))} instead")
    means = _draw(given[key], kind) if isinstance(given[key].value, dict) else _means(given[key], kind)
    arms = arms_from(given["arms"] if isinstance(means, Draw) else given["arms"].otherwise(len(means)))
    if not isinstance(means, Draw) and len(arms) != len(means):
        given["arms"].refuse(f"names {len(arms)} arms, but there are {len(means)} {key}")
    drawn = isinstance(given["delay"].value, dict)
    return Environment(
        kind=kind,
        arms=arms,
        means=means,
        trials=given["trials"].whole(1, limits.TRIALS) if kind == "binomial" else 1,
        sd=_sd(given["sd"].otherwise(1), len(arms)) if kind == "gaussian" else (),
        changes=_changes(given["changes"], kind, len(arms)) if given["changes"].value else (),
        walk=given["walk"].otherwise(0).number(0, 1e50),
        delay=0 if drawn else given["delay"].otherwise(0).whole(0, limits.WINDOW),
        batch=given["batch"].otherwise(1).whole(1, limits.WINDOW),
        mean_delay=_mean_delay(given["delay"]) if drawn else 0.0,
        wait=given["wait"].whole(1, limits.WINDOW) if given["wait"] else None,
        report=_report(given),
    )


def _mean_delay(given: CheckedValue) -> float:
    given.table(("exponential",))
    return given["exponential"].number(0, limits.MEAN_DELAY)


def _report(given: CheckedValue) -> str:
    report = given["report"].otherwise("all").choice(("all", "successes"))
    if report == "successes" and not given["wait"]:
        given["report"].refuse("needs a wait, after which a decision that was not reported counts as 0")
    return report


def arms_from(given: CheckedValue) -> tuple[str, ...]:
    """Arm names from a list, or "0", "1", ... from a count."""
    if not given:
        given.expected("the number of arms or a list of their names")
    if given.is_number():
        return tuple(map(str, range(given.whole(1, limits.ARMS))))
    names = tuple(
        str(each.value) if type(each.value) is int else each.name() for each in given.items("arms", limits.ARMS)
    )
    if len(set(names)) < len(names):
        given.refuse(f"names {Counter(names).most_common(1)[0][0]!r} twice")
    return names


def _means(given: CheckedValue, kind: str) -> tuple[float, ...]:
    bounds = () if kind == "gaussian" else (0, 1)
    return tuple(each.number(*bounds) for each in given.items("numbers, one for each arm", limits.ARMS))


def _draw(given: CheckedValue, kind: str) -> Draw:
    if len(given.table(("uniform", "normal") if kind == "gaussian" else ("uniform",))) != 1:
        given.expected("a list, { uniform = [low, high] } or { normal = [mean, sd] }")
    [(family, pair)] = given.entries().items()
    first, *rest = _means(pair, kind)
    if len(rest) != 1 or rest[0] < (first if family == "uniform" else 0):
        pair.expected("[low, high]" if family == "uniform" else "[mean, sd]")
    return Draw(family, (first, rest[0]))


def _sd(given: CheckedValue, arms: int) -> tuple[float, ...]:
    each = [given] * arms if given.is_number() else given.items("numbers", limits.ARMS)
    if len(each) != arms:
        given.expected(f"one number, or one for each of the {arms} arms")
    return tuple(sd.number(0) for sd in each)


def _changes(given: CheckedValue, kind: str, arms: int) -> tuple[Change, ...]:
    changes: list[Change] = []
    for each in given.items("changes", limits.CHANGED_MEANS // arms):
        each.table(("at", MEANS_KEY[kind], "gradual"))
        at = each["at"].whole(changes[-1].at + 1 if changes else 1, limits.STEPS)
        means = _means(each[MEANS_KEY[kind]], kind)
        if len(means) != arms:
            each[MEANS_KEY[kind]].expected(f"{arms} numbers, one for each arm")
        changes.append(Change(at=at, means=means, gradual=each["gradual"].otherwise(False).flag()))
    return tuple(changes)
