"""Multi-armed bandits whose every decision can be proved."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from banditlog.analysis.compare import Curves, Standing, Study
    from banditlog.analysis.explain import ArmView, Explanation
    from banditlog.analysis.findings import Audit, Finding
    from banditlog.analysis.pulls import Pulls
    from banditlog.analysis.scores import HeavyRow, Score
    from banditlog.analysis.state import ArmState
    from banditlog.engine.pure import Choice, State, check_policy, choose, fold, initial_state, probabilities
    from banditlog.errors import BanditlogError, DamagedError, FormulaError, RefusedError, SpecError, TamperedError
    from banditlog.formats.importing import Imported
    from banditlog.log import Log
    from banditlog.report.page import Report
    from banditlog.running.live import Decision, LiveRun
    from banditlog.spec.catalogue import load_policy, policies, policy_text
    from banditlog.spec.experiment import Experiment, load_experiment
    from banditlog.spec.lineup import Lineup
    from banditlog.spec.policy import Policy
    from banditlog.spec.run import RunSpec
    from banditlog.store.runs import Run

# Names are imported when first used, because numba alone takes longer to import than most queries take to run.
_HOMES = {
    "analysis.compare": "Curves Standing Study",
    "analysis.explain": "ArmView Explanation",
    "analysis.findings": "Audit Finding",
    "analysis.pulls": "Pulls",
    "analysis.scores": "HeavyRow Score",
    "analysis.state": "ArmState",
    "engine.pure": "Choice State check_policy choose fold initial_state probabilities",
    "errors": "BanditlogError DamagedError FormulaError RefusedError SpecError TamperedError",
    "formats.importing": "Imported",
    "log": "Log",
    "report.page": "Report",
    "running.live": "Decision LiveRun",
    "spec.catalogue": "load_policy policies policy_text",
    "spec.experiment": "Experiment load_experiment",
    "spec.lineup": "Lineup",
    "spec.policy": "Policy",
    "spec.run": "RunSpec",
    "store.runs": "Run",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'banditlog' has no attribute {name!r}")
    return getattr(import_module(f"banditlog.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
