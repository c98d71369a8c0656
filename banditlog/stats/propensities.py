"""Do the logged propensities fit the choices?

Only the chosen arm's propensity p is logged. If it is true, then for each arm 1{chosen} / p has a mean of at most 1,
and so has 1 / (p k) with k arms on offer; less only where some arm had no chance, which is no lie. With two arms, p
gives both probabilities, so the count of each is tested too. Each claim is a channel on which we bet, and by Ville's
inequality no honest log lets a bet win much. The verdict is on the final winnings, which no order of rows changes.
"""

import math

import numpy as np

from banditlog.compiling.decorators import compiled
from banditlog.events import Array
from banditlog.spec import limits
from banditlog.stats.betting import FACTORS, LARGEST, STAKES

FALSE_ALARMS = 0.001  # for each run
ROUNDING = 0.025  # how far a propensity may be off, relatively: 0.14 for 1/7 passes
PAIR_ROUNDING = 0.005  # the same for one of two arms, absolutely
DECIMALS = 6  # a propensity with as many is not suspected of being rounded

CHANNEL = np.dtype(
    [
        ("claim", "f8"),  # the most that the mean of x can be if the propensities are true
        ("threshold", "f8"),  # the log winnings that raise an alarm
        ("hits", "i8"),  # how many rows went to this channel
        ("total", "f8"),  # their sum of x
        ("alarm", "i8"),  # the step of the first alarm, or NO_ALARM
        ("gains", "f8", len(STAKES)),
        ("products", "f8", len(STAKES)),  # factors whose logarithm is not yet in `gains`
    ]
)
NO_ALARM = -1
POOLED, FIRST, SECOND = -3, -2, -1  # the channels after those of the arms


class PropensityCheck:
    """More arms than `most` share that many channels, which bounds the memory of many checks at once."""

    def __init__(self, arms: tuple[str, ...], most: int = limits.ARMS) -> None:
        self.arms = arms
        self.count = self.last_step = 0
        self.decimals, self.least = 1, 1.0  # of the propensities
        self.likelihood = 0.0  # the logarithm of their product
        self.width = width = min(len(arms), most)
        self.channels = channels = np.zeros(width + 3, CHANNEL)
        channels["claim"] = [1 + ROUNDING] * (width + 1) + [1 + PAIR_ROUNDING] * 2
        # A third of the false alarms each for the arms, the pool and the pair.
        channels["threshold"] = np.log(3 * len(STAKES) / FALSE_ALARMS * np.array([width] * width + [1, 2, 2]))
        channels["alarm"] = NO_ALARM
        channels["products"] = 1

    def add(self, step: Array, action: Array, propensity: Array, choices: Array) -> None:
        """Take in some decisions, each of which had `choices` arms on offer."""
        known = propensity > 0
        if not known.all():
            step, action, propensity, choices = step[known], action[known], propensity[known], choices[known]
        if not len(step):
            return
        inverse = 1 / np.maximum(propensity, 1 / LARGEST)
        self._bet(step, action % self.width, inverse / math.ceil(len(self.arms) / self.width))
        self._bet(step, np.full(len(step), POOLED), inverse / choices)
        if len(self.arms) == 2:
            surplus = (1 - propensity) * (1 - 2 * action)  # 1{the first arm} less its probability
            self._bet(step, np.full(len(step), FIRST), 1 + surplus)
            self._bet(step, np.full(len(step), SECOND), 1 - surplus)
        self.count += len(step)
        self.last_step = int(step[-1])
        self.likelihood -= np.log(inverse).sum()
        self.least = min(self.least, propensity.min())
        while self.decimals < DECIMALS:
            if np.allclose(propensity.round(self.decimals), propensity, rtol=1e-6, atol=0):
                break
            self.decimals += 1

    def _bet(self, step: Array, channel: Array, x: Array) -> None:
        _bet(self.channels, channel, x, step, self.count, np.zeros((2, len(STAKES))))

    def excess(self) -> Array:
        """The logarithm of each channel's winnings over those that raise an alarm."""
        channels = self.channels
        stakes = self.count * np.log1p(-np.outer(channels["claim"], STAKES))
        winnings = channels["gains"] + np.log(channels["products"]) + stakes
        excess: Array = winnings.max(axis=1) - channels["threshold"]
        return excess

    def foresight(self) -> float:
        """Log winnings of guessing each arm from the earlier ones (Krichevsky and Trofimov), against the logger.

        Those of several checks may be added. It sees at once that the rows hold only some of the arms.
        """
        counts, half = self.channels["hits"][: self.width].tolist(), self.width / 2
        guessed = sum(math.lgamma(count + 0.5) - math.lgamma(0.5) for count in counts)
        guessed += math.lgamma(half) - math.lgamma(half + self.count)
        slack = math.log((1 + ROUNDING) * math.ceil(len(self.arms) / self.width))
        return guessed - self.likelihood - self.count * slack

    def finding(self) -> tuple[int, str] | None:
        """If the propensities do not fit the choices, the step at which that showed, and a message."""
        channels, excess = self.channels, self.excess()
        if excess.max() < 0:
            return None
        worst = int(excess.argmax())
        mean, alarm = channels["total"][worst] / self.count, int(channels["alarm"][worst])
        if worst < len(self.arms):
            what = f"arm {self.arms[worst]!r} was chosen {mean:.3g} times as often as they say"
        elif worst == len(channels) + POOLED:
            what = f"the chosen arms came up {mean:.3g} times as often as they say"
        else:
            arm = self.arms[worst - len(channels) - FIRST]
            what = f"arm {arm!r} was chosen {(mean - 1) * self.count:,.0f} more times than they say"
        rate = f"chance alone does this in at most 1 of {1 / FALSE_ALARMS:,.0f} logs"
        message = f"the propensities do not fit the choices: {what} ({rate})"
        if len(self.arms) == 2:
            message += ". If the column is the probability of one arm, chosen or not, import it with `propensity_of`"
        # One in the last digit, against the least propensity; for the pair, whose claim is absolute, against 1.
        error = 10.0**-self.decimals / (self.least if worst <= len(self.arms) else 1)
        if self.decimals < DECIMALS and mean - 1 < 2 * error:
            message += f". Rounding is a likely cause: they have only {self.decimals} decimal(s), so log more digits"
        step = self.last_step if alarm == NO_ALARM else alarm
        return step, message


@compiled
def _bet(channels: Array, which: Array, x: Array, steps: Array, before: int, scratch: Array) -> None:
    """A channel's x is 0 in the rows that go to another, so each row's stake is paid only when winnings are counted."""
    odds, stakes, claim = scratch[0], scratch[1], channels[which[0]].claim
    for each in range(len(STAKES)):
        odds[each] = STAKES[each] / (1 - STAKES[each] * claim)
        stakes[each] = math.log1p(-STAKES[each] * claim)
    for row in range(len(x)):
        channel = channels[which[row]]
        channel.hits += 1
        channel.total += x[row]
        for each in range(len(STAKES)):
            channel.products[each] *= 1 + odds[each] * x[row]
        if channel.hits % FACTORS == 0:
            for each in range(len(STAKES)):
                channel.gains[each] += math.log(channel.products[each])
                channel.products[each] = 1.0
                winnings = channel.gains[each] + (before + row + 1) * stakes[each]
                if channel.alarm == NO_ALARM and winnings >= channel.threshold:
                    channel.alarm = steps[row]
