"""Another reward, as a formula over the logged one and the context."""

import numpy as np

from banditlog.engine.column_formula import compile_formula
from banditlog.errors import BanditlogError, SpecError
from banditlog.events import Array
from banditlog.history.contexts import Contexts
from banditlog.spec import formula


class RewardFormula:
    """Another reward, from `reward`, `action`, `step` and columns of the context."""

    def __init__(self, text: str) -> None:
        try:
            tree = formula.tree_of(text)
            self.names = sorted(formula.names_in(tree) - {"inf"})
            formula.check(tree, self.names, formula.FUNCTIONS)
        except SpecError as error:
            raise SpecError(f"reward formula: {error}") from None
        except RecursionError:
            raise SpecError("reward formula: it is nested too deeply") from None
        self.evaluate = compile_formula(tree, self.names)

    def __call__(self, reward: Array, action: Array, contexts: Contexts) -> Array:
        """The new rewards. One that was missing stays so."""
        own = {"reward": reward, "action": action, "step": contexts.steps}
        columns = [own[name] if name in own else contexts.numbers(name) for name in self.names]
        found = self.evaluate(columns, len(reward))
        missing = np.isnan(reward)
        failed = ~missing & ~np.isfinite(found)
        if failed.any():
            row = failed.argmax()
            raise BanditlogError(
                f"step {contexts.steps[row]}: the reward formula gives {found[row]}", code="formula-failed"
            )
        return np.where(missing, np.nan, found)
