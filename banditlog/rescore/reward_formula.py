"""Another reward, as a formula over the logged one and the context."""

from typing import Any

import numpy as np

from banditlog.compiling.decorators import call, compiled
from banditlog.engine import codegen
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
        self.address = np.uintp(codegen.address_of(codegen.source([("", tree)], self.names, [])))

    def __call__(self, reward: Array, action: Array, contexts: Contexts) -> Array:
        """The new rewards. One that was missing stays so."""
        own = {"reward": reward, "action": action, "step": contexts.steps}
        columns = [own[name] if name in own else contexts.numbers(name) for name in self.names]
        found = np.zeros(len(reward))
        _evaluate(self.address, np.array([np.ones(len(reward)), *columns], float), found)
        for row in np.flatnonzero(~np.isnan(reward) & ~np.isfinite(found))[:1]:
            raise BanditlogError(f"step {contexts.steps[row]}: the reward formula gives {found[row]}")
        return np.where(np.isnan(reward), np.nan, found)


@compiled
def _evaluate(address: Any, inputs: Array, outputs: Array) -> None:
    call(address, inputs.ctypes.data, inputs.ctypes.data, outputs.ctypes.data, len(outputs))
