"""Would a lag explain why an import fails as a policy? Some usual lags are tried on the start of the run."""

from collections.abc import Iterator

from banditlog.audit.lag import Lag, UntimedError
from banditlog.audit.policy_check import PolicyCheck, learns
from banditlog.errors import FormulaError
from banditlog.spec.policy import Policy
from banditlog.store import events, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run

BATCHES = (2, 5, 10, 16, 20, 25, 32, 50, 64, 100, 128, 200, 250, 256, 500, 512, 1000, 1024, 2000, 2500, 5000, 10_000)
DELAYS = (1, 10, 30, 60, 300, 600, 900, 1800, 3600, 7200, 6 * 3600, 12 * 3600, 86_400, 2 * 86_400, 7 * 86_400)
MOST_DECISIONS = 100_000  # in one trial
MOST_CELLS = 1_000_000  # those decisions times the arms
REFRESHES = 4  # a lag is tried only if the trial is this many times as long, since a logger that never learns may pass
# A trial is stricter than the audit, or a lag that only just tips the balance would be named.
TRIAL_FALSE_ALARMS = 0.1


def lag_that_explains(store: Store, run: Run, policy: Policy, failed_at: int) -> str | None:
    """A remark that names a lag under which the decisions pass, if one is found."""
    length = min(run.pulls, MOST_DECISIONS, MOST_CELLS // len(stored_specs.arm_names(store, run)))
    if not learns(policy) or failed_at >= length:
        return None
    lag = next((lag for lag in _lags(store, run, length) if _passes(store, run, policy, lag, length)), None)
    if lag is None:
        return None
    scope = "all its" if length == run.pulls else "its first"
    option = f"`delay={lag.delay}`" if lag.delay else f"`batch={lag.batch}`"
    return f"a logger that learnt late would explain run {run.run}: {scope} {length:,} decisions pass with {option}"


def _lags(store: Store, run: Run, length: int) -> Iterator[Lag]:
    yield from (Lag(batch=batch) for batch in BATCHES if batch * REFRESHES <= length)
    first, last = _time_at(store, run, 0), _time_at(store, run, length - 1)
    if first is not None and last is not None:
        yield from (Lag(delay=delay) for delay in DELAYS if delay * 1e6 * REFRESHES <= last - first)


def _time_at(store: Store, run: Run, step: int) -> int | None:
    [event] = events.pieces(store, run.run, step, step + 1)
    return event.notes.time[0] if event.notes.time else None


def _passes(store: Store, run: Run, policy: Policy, lag: Lag, length: int) -> bool:
    check = PolicyCheck(store, run, policy, lag, TRIAL_FALSE_ALARMS)
    try:
        return all(check.failed_at is None for _ in check.walk(length)) and check.cold * 2 <= length
    except (UntimedError, FormulaError):  # a formula may fail in a state that only this lag leads to
        return False
