"""Do the logged propensities fit the choices?

Only the chosen arm's propensity p is logged. If it is true, then for any m arms that were named before the choice,
1{one of them was chosen} / (p m) has a mean of at most 1; less only where some arm had no chance, which is no lie.
That is claimed of each arm, of all arms, and of all but one, which shows an arm that comes up too rarely. With two
arms, p gives both probabilities, so the count of each is tested too. Each claim is a channel on which we bet, and by
Ville's inequality no honest log lets a bet win much.

A log may name only the arms that were chosen, so an arm is bet on only after its first row. The verdict is on the
final winnings, which the order of the other rows does not change. So a row of totals is bet on as its decisions are.
"""

import math
from typing import NamedTuple

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array
from banditlog.spec import limits
from banditlog.stats.alarms import FALSE_ALARMS
from banditlog.stats.betting import FACTORS, LARGEST, STAKES

ROUNDING = 0.025  # how far a propensity may be off, relatively: 0.14 for 1/7 passes
PAIR_ROUNDING = 0.005  # the same for one of two arms, absolutely
DECIMALS = 6  # a propensity with as many is not suspected of being rounded
PLAUSIBLE = 4  # standard errors within which another reading of the column fits

CHANNEL = np.dtype(
    [
        ("hits", "i8"),  # how many logged decisions went to this channel
        ("decisions", "f8"),  # how many decisions those stand for
        ("total", "f8"),  # the sum of x over those decisions
        ("fragility", "f8"),  # the sum of x / p, which says how much an error in p moves the total
        ("alarm", "i8"),  # the step of the first alarm, or NO_ALARM
        ("gains", "f8", len(STAKES)),
        ("products", "f8", len(STAKES)),  # factors whose logarithm is not yet in `gains`
    ]
)
NO_ALARM = -1


class Rows(NamedTuple):
    step: Array
    size: Array  # how many decisions each logged one stands for, in a thinned log
    logged: Array  # how many logged decisions the row is the total of
    inverse: Array  # 1 / p


class Terms(NamedTuple):
    """What `_bet` needs to know of some channels."""

    claim: float
    threshold: float
    scale: float
    paid: Array  # the logarithm of the stakes of all earlier rows
    per_decision: Array  # the same for an average logged decision of these rows


class Channels:
    """Bets that each row enters with a value x in one channel, and with 0 in all others.

    A stake b multiplies the winnings by 1 + b (x - claim) size / scale. The scale is no less than any size, so a
    thinned row weighs as much as the decisions that it stands for, but is still only one piece of evidence.
    """

    def __init__(self, count: int, claim: float, shared_by: int) -> None:
        self.claim = claim  # the most that the mean of x can be if the propensities are true
        self.threshold = math.log(shared_by * len(STAKES) / FALSE_ALARMS)  # the log winnings that raise an alarm
        self.table = np.zeros(count, CHANNEL)
        self.table["alarm"], self.table["products"] = NO_ALARM, 1
        self.scale = 0.0
        self.paid = np.zeros(len(STAKES))

    def add(self, rows: Rows, which: Array, x: Array, wagered: Array) -> None:
        """`x` is only summed, for messages. The bets are on `wagered`, which differs in an arm's first row."""
        largest = float(rows.size.max())
        self.scale = self.scale or largest
        while self.scale < largest:
            self._halve_stakes()
        if rows.size.min() == largest:
            sizes, counts = np.array([largest]), np.array([rows.logged.sum()])
        else:
            sizes, which_size = np.unique(rows.size, return_inverse=True)
            counts = np.bincount(which_size, rows.logged)
        paid = counts @ np.log1p(-np.outer(sizes / self.scale * self.claim, STAKES))
        terms = Terms(self.claim, self.threshold, self.scale, self.paid, paid / counts.sum())
        _bet(self.table, terms, rows, which, x, wagered, np.zeros(len(STAKES)))
        self.paid += paid

    def _halve_stakes(self) -> None:
        """The largest stake is given up for a new least, which has won at least half the logarithm of the old least."""
        self.scale *= 2
        self.table["gains"], self.table["products"], self.table["alarm"] = self._gains(), 1, NO_ALARM
        for by_stake in (self.table["gains"], self.paid):
            by_stake[..., :-1] = by_stake[..., 1:].copy()
            by_stake[..., -1] /= 2

    def _gains(self) -> Array:
        gains: Array = self.table["gains"] + np.log(self.table["products"])
        return gains

    def excess(self, complement: bool = False) -> Array:
        """The logarithm of each channel's winnings over those that raise an alarm.

        With `complement`, they are those of a bet on the rows of all the other channels.
        """
        gains = self._gains()
        if complement:
            gains = gains.sum(axis=0) - gains
        excess: Array = (gains + self.paid).max(axis=1) - self.threshold
        return excess

    def mean(self, channels: Array | int) -> float:
        """Of x in some channels together."""
        return float(self.table["total"][channels].sum() / self.table["decisions"].sum())

    def could_be_rounding(self, channels: Array | int, error: float) -> bool:
        """Whether propensities that are too small by `error` would raise an alarm, and give about this mean."""
        own = self.table[channels]
        reach = 1 + error * own["fragility"].sum() / own["total"].sum()
        return bool(reach > self.claim and self.mean(channels) < reach + 2 / math.sqrt(own["hits"].sum()))


class OneArmReading:
    """With two arms, would the column fit as the probability of one of them, chosen or not?

    For each arm it sums the surprises, 1{chosen} - p, alone and weighted by how far p is from a half.
    """

    def __init__(self) -> None:
        self.decisions = 0.0
        self.sums, self.squares = np.zeros((2, 2, 2))

    def add(self, action: Array, propensity: Array, size: Array, count: Array) -> None:
        self.decisions += (size * count).sum()
        tilt = 1 - 2 * propensity
        for arm in range(2):
            surprise = size * ((action == arm) - propensity)
            for index, summand in enumerate((surprise, surprise * tilt)):
                self.sums[arm, index] += (count * summand).sum()
                self.squares[arm, index] += (count * np.square(summand)).sum()

    def fitting_arm(self) -> int | None:
        allowed = PLAUSIBLE * np.sqrt(self.squares) + PAIR_ROUNDING * self.decisions
        misfit = (abs(self.sums) / allowed).max(axis=1)
        return int(misfit.argmin()) if misfit.min() < 1 else None


class Misfit(NamedTuple):
    """The worst that one kind of claim has fared."""

    excess: float
    alarm: int
    what: str
    could_be_rounding: bool


class PropensityCheck:
    """More arms than `most` share that many channels, which bounds the memory of many checks at once."""

    def __init__(self, arms: tuple[str, ...], most: int = limits.ARMS) -> None:
        self.arms = arms
        self.count = self.last_step = 0
        self.decimals, self.largest = 1, 0.0  # of the propensities
        self.even = True  # whether each of them is exactly one over the number of arms on offer
        self.likelihood = 0.0  # the logarithm of their product
        self.sizes = (math.inf, 0.0)  # the least and the largest
        self.seen = np.zeros(len(arms), bool)
        self.width = width = min(len(arms), most)
        # A third of the false alarms each for the arms, the pool, and either the pair or the arms left out in turn.
        self.each = Channels(width, 1 + ROUNDING, shared_by=3 * width)
        self.pool = Channels(1, 1 + ROUNDING, shared_by=3)
        self.pair = [Channels(1, 1 + PAIR_ROUNDING, shared_by=6) for _ in arms] if len(arms) == 2 else []
        self.all_but = Channels(width, 1 + ROUNDING, shared_by=3 * width) if 2 < len(arms) <= most else None
        self.reading = OneArmReading()

    def add(
        self,
        step: Array,
        action: Array,
        propensity: Array,
        choices: Array,
        size: Array | None = None,
        count: Array | None = None,
    ) -> None:
        """Take in some rows, each of which had `choices` arms on offer.

        A row stands for `size` decisions, of which `count` were logged: 1, unless it is a row of totals.
        """
        count = np.ones(len(step)) if count is None else count
        size = np.ones(len(step)) if size is None else size / count
        known = propensity > 0
        if not known.all() or (count > 1).any():
            kept, count = self._with_firsts_apart(np.flatnonzero(known), action, count)
            step, action, propensity, choices, size = (each[kept] for each in (step, action, propensity, choices, size))
        if not len(step):
            return
        rows = Rows(step, size, count, inverse=1 / np.maximum(propensity, 1 / LARGEST))
        self._bet_on_arms(rows, action, choices)
        if self.pair:
            surplus = (1 - propensity) * (1 - 2 * action)  # 1{the first arm} less its probability
            for channels, x in zip(self.pair, (1 + surplus, 1 - surplus), strict=True):
                channels.add(rows, np.zeros(len(x), np.int64), x, x)
            self.reading.add(action, propensity, size, count)
        self.count += int(count.sum())
        self.last_step = int(step[-1])
        self.likelihood -= (count * np.log(rows.inverse)).sum()
        self.largest = max(self.largest, propensity.max())
        self.sizes = min(self.sizes[0], size.min()), max(self.sizes[1], size.max())
        self.even = self.even and bool(abs(propensity * choices - 1).max() < 1e-6)
        while self.decimals < DECIMALS:
            if np.allclose(propensity.round(self.decimals), propensity, rtol=1e-6, atol=0):
                break
            self.decimals += 1

    def _with_firsts_apart(self, kept: Array, action: Array, count: Array) -> tuple[Array, Array]:
        """The `kept` rows and their counts, where an arm's first decision is split from the rest of its row."""
        _, firsts = np.unique(action[kept], return_index=True)
        firsts = firsts[~self.seen[action[kept[firsts]]] & (count[kept[firsts]] > 1)]
        counts = count[kept]
        counts[firsts] -= 1
        return np.insert(kept, firsts, kept[firsts]), np.insert(counts, firsts, 1)

    def _bet_on_arms(self, rows: Rows, action: Array, choices: Array) -> None:
        """In an arm's first row, a bet on several arms gets back the part of its stake that no earlier arm took."""
        first, earlier = self._first_rows(action)

        def bet_on(arms: Array | int) -> tuple[Array, Array]:
            x = rows.inverse / arms
            if not len(first):
                return x, x
            wagered = x.copy()
            wagered[first] = np.maximum(0, 1 - earlier / np.broadcast_to(arms, x.shape)[first])
            return x, wagered

        x, wagered = bet_on(math.ceil(len(self.arms) / self.width))
        wagered[first] = 0
        self.each.add(rows, action % self.width, x, wagered)
        self.pool.add(rows, np.zeros(len(action), np.int64), *bet_on(choices))
        whole = choices == len(self.arms)  # in other rows, the arm that is left out may not have been on offer
        if self.all_but and whole.any():
            x, wagered = bet_on(len(self.arms) - 1)
            kept = slice(None) if whole.all() else whole
            self.all_but.add(Rows(*(column[kept] for column in rows)), action[kept], x[kept], wagered[kept])

    def _first_rows(self, action: Array) -> tuple[Array, Array]:
        """The rows in which an arm comes up for the first time, and how many arms had come up before each."""
        unseen = np.flatnonzero(~self.seen[action])
        if not len(unseen):
            return unseen, unseen
        new_arms, positions = np.unique(action[unseen], return_index=True)
        earlier = np.count_nonzero(self.seen) + np.arange(len(new_arms))
        self.seen[new_arms] = True
        return np.sort(unseen[positions]), earlier

    def excess(self) -> Array:
        """The logarithm of each channel's winnings over those that raise an alarm."""
        excesses = [channels.excess() for channels in (self.each, self.pool, *self.pair)]
        if self.all_but:
            excesses.append(self.all_but.excess(complement=True))
        return np.concatenate(excesses)

    def foresight(self) -> float:
        """Log winnings of guessing each arm from the earlier ones (Krichevsky and Trofimov), against the logger.

        Those of several checks may be added. It sees at once that the rows hold only some of the arms.
        """
        if not self.count or self.sizes[0] < self.sizes[1]:  # thinning too can make an arm easy to guess
            return 0.0
        counts, half = self.each.table["hits"].tolist(), self.width / 2
        guessed = sum(math.lgamma(count + 0.5) - math.lgamma(0.5) for count in counts)
        guessed += math.lgamma(half) - math.lgamma(half + self.count)
        # Propensities that are all below an even share tell of arms that the log does not name.
        unnamed = max(1, 1 / (self.largest * len(self.arms)))
        slack = math.log((1 + ROUNDING) * math.ceil(len(self.arms) / self.width) * unnamed)
        return guessed - self.likelihood - self.count * slack

    def finding(self, convertible: bool = True) -> tuple[int, str] | None:
        """If the propensities do not fit the choices, the step at which that showed, and a message.

        `convertible` says that they are a column as it stood, which `propensity_of` could read in another way.
        """
        if self.excess().max() < 0:
            return None
        misfits = [self._too_often(), self._all_too_often(), self._too_rarely()]
        misfits += map(self._one_of_two, range(len(self.pair)))
        worst = max(filter(None, misfits), key=lambda misfit: misfit.excess)
        rate = f"chance alone does this in at most 1 of {1 / FALSE_ALARMS:,.0f} logs"
        message = f"the propensities do not fit the choices: {worst.what} ({rate})"
        if self.pair and convertible and (arm := self.reading.fitting_arm()) is not None:
            message += (
                ". If the column is the probability of one arm, chosen or not, import it with `propensity_of`: "
                f"it fits arm {self.arms[arm]!r}"
            )
        if worst.could_be_rounding and self.decimals < DECIMALS and not self.even:
            message += f". Rounding is a likely cause: they have only {self.decimals} decimal(s), so log more digits"
        return self.last_step if worst.alarm == NO_ALARM else worst.alarm, message

    @property
    def _rounding_error(self) -> float:
        """Half of the last digit."""
        return 0.5 / 10.0**self.decimals

    def _too_often(self) -> Misfit | None:
        each, excess = self.each, self.each.excess()
        arm = int(excess.argmax())
        if excess[arm] < 0:
            return None
        what = f"arm {self.arms[arm]!r} was chosen {each.mean(arm):.3g} times as often as they say"
        return Misfit(
            excess[arm], int(each.table["alarm"][arm]), what, each.could_be_rounding(arm, self._rounding_error)
        )

    def _all_too_often(self) -> Misfit | None:
        pool, [excess] = self.pool, self.pool.excess()
        if excess < 0:
            return None
        what = f"the chosen arms came up {pool.mean(0):.3g} times as often as they say"
        return Misfit(excess, int(pool.table["alarm"][0]), what, pool.could_be_rounding(0, self._rounding_error))

    def _too_rarely(self) -> Misfit | None:
        if not (all_but := self.all_but):
            return None
        excess = all_but.excess(complement=True)
        arm = int(excess.argmax())
        if excess[arm] < 0:
            return None
        others = np.arange(self.width) != arm
        count, ratio = all_but.table["decisions"][arm], all_but.mean(arm) * (self.width - 1)
        what = f"the arms other than {self.arms[arm]!r} came up {all_but.mean(others):.3g} times as often as they say"
        if 0 < ratio < 1:
            what = f"arm {self.arms[arm]!r} has {count:,.0f} decisions of an expected {count / ratio:,.0f}"
        return Misfit(excess[arm], NO_ALARM, what, all_but.could_be_rounding(others, self._rounding_error))

    def _one_of_two(self, arm: int) -> Misfit | None:
        channels, [excess] = self.pair[arm], self.pair[arm].excess()
        if excess < 0:
            return None
        surplus, error = channels.mean(0) - 1, self._rounding_error
        what = f"arm {self.arms[arm]!r} was chosen {surplus * self.reading.decisions:,.0f} more times than they say"
        rounding = error > PAIR_ROUNDING and surplus < error + 1 / math.sqrt(self.count)
        return Misfit(excess, int(channels.table["alarm"][0]), what, rounding)


@compiled
def _bet(channels: Array, terms: Terms, rows: Rows, which: Array, x: Array, wagered: Array, odds: Array) -> None:
    """A channel's x is 0 in the rows that go to another, so each row's stake is paid only when winnings are counted."""
    size = logged = 0.0
    for row in range(len(x)):
        if rows.size[row] != size:
            size = rows.size[row]
            for each in range(len(STAKES)):
                stake = STAKES[each] * size / terms.scale
                odds[each] = stake / (1 - stake * terms.claim)
        channel = channels[which[row]]
        count = rows.logged[row]
        logged += count
        channel.hits += np.int64(count)
        channel.decisions += count * size
        channel.total += count * size * x[row]
        channel.fragility += count * size * x[row] * rows.inverse[row]
        if count > 1:  # the order of its decisions is not known, so no step is to blame for an alarm
            for each in range(len(STAKES)):
                channel.gains[each] += math.log(channel.products[each]) + count * math.log1p(odds[each] * wagered[row])
                channel.products[each] = 1.0
            continue
        for each in range(len(STAKES)):
            channel.products[each] *= 1 + odds[each] * wagered[row]
        if channel.hits % FACTORS == 0:
            for each in range(len(STAKES)):
                channel.gains[each] += math.log(channel.products[each])
                channel.products[each] = 1.0
                winnings = channel.gains[each] + terms.paid[each] + logged * terms.per_decision[each]
                if channel.alarm == NO_ALARM and winnings >= terms.threshold:
                    channel.alarm = rows.step[row]
