"""The rewards that were asked for, decision by decision."""

import attrs
import numpy as np

from banditlog.errors import BanditlogError
from banditlog.history.contexts import Contexts
from banditlog.history.evidence import LoggedRows
from banditlog.rescore.checks import check_rewards
from banditlog.rescore.reward_formula import RewardFormula
from banditlog.rescore.scores import Settings
from banditlog.rescore.totals import at_the_ends, hidden_spread


class Rewards:
    """Applies a formula, checks the range, and takes rows of totals apart."""

    def __init__(self, formula: RewardFormula | None, settings: Settings) -> None:
        self.formula, self.settings = formula, settings
        self.spread_unknown = False  # whether some row of totals hid how its rewards varied

    def of(self, rows: LoggedRows, contexts: Contexts) -> tuple[LoggedRows, Contexts]:
        if not self.settings.totals:
            return self._computed(rows, contexts), contexts
        logged_range = self.settings.spec.reward_range if self.formula else self.settings.reward_range
        hidden = hidden_spread(rows, logged_range)
        rows, contexts, source = at_the_ends(rows, contexts, (rows.count > 1) & ~hidden, (0, 1))
        hidden = hidden[source]
        if self.formula and "reward" not in self.formula.names:
            hidden = np.zeros(len(rows), bool)
        if self.formula and not self.formula.is_linear and hidden.any():
            raise BanditlogError(
                f"step {rows.step[hidden.argmax()]} has only the sum of {rows.count[hidden.argmax()]:,.0f} rewards, "
                "so a reward formula may only multiply the reward or add to it. Score any other on a log with a row "
                "for each decision"
            )
        rows = self._computed(rows, contexts)
        self.spread_unknown |= bool(hidden.any())
        if self.settings.reward_range:
            rows, contexts, _ = at_the_ends(rows, contexts, hidden, self.settings.reward_range)
        return rows, contexts

    def _computed(self, rows: LoggedRows, contexts: Contexts) -> LoggedRows:
        if self.formula:
            rows = attrs.evolve(rows, reward=self.formula(rows.reward, rows.action, contexts))
        check_rewards(rows, self.settings.reward_range)
        return rows
