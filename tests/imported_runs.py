"""Imported runs written straight into a log, with any notes and appended files."""

import json

import numpy as np

from banditlog.events import EVENT, Events, Kind, Notes
from banditlog.history.origins import appended_file
from banditlog.recording import Recorder
from banditlog.spec.run import RunSpec
from banditlog.store import runs, stored_specs
from banditlog.store.connection import Store

AS_JSON = ("context", "excluded", "offered", "probabilities")


def write_import(log, arms, action, reward, propensity=None, *, name="import", reward_range=(0, 1), **notes):
    """Write a run, and return it. `action` has the arms' numbers; a reward or propensity may be one for all rows.

    Each of `notes` is a field of `Notes` with a value or None for each row, as in `decisions=[1000, None]`,
    `offered=[[0, 7], None]`, `probabilities=[[0.5, 0.5], None]` or `context=[{"_weight": 10}, None]`.
    """
    reward_range = reward_range and tuple(map(float, reward_range))
    spec = RunSpec("imported", name, tuple(arms), reward_range, horizon=len(action), origin={"file": f"{name}.csv"})

    def write(store):
        [run] = runs.of_spec(store, stored_specs.register(store, spec))
        Recorder(store, run).append(_pulls(0, 0, action, reward, propensity, notes))
        return run

    return _written(log, write)


def append_file(log, run, action, reward, propensity=None, *, new_arms=(), origin=None, **notes):
    """Append a further file to an import, and return the run as it is then."""
    run = log.find(run)

    def write(store):
        arms, recorder = stored_specs.arm_names(store, run), Recorder(store, run)
        recorder.append(appended_file(run.events, new_arms, origin or {"file": f"from-{run.pulls}.csv"}))
        stored_specs.add_arms(store, run.spec, (*arms, *new_arms), start=len(arms))
        recorder.append(_pulls(run.events + 1, run.pulls, action, reward, propensity, notes))
        return run

    return _written(log, write)


def _written(log, write):
    with Store(log.path, write=True) as store:
        store.create()
        return runs.find(store, store.transact(lambda: write(store)))


def _pulls(seq, step, action, reward, propensity, notes):
    numbers = np.zeros(len(action), EVENT)
    numbers["action"], numbers["step"] = action, step + np.arange(len(action))
    numbers["reward"], numbers["propensity"] = np.array(reward, float), np.array(propensity, float)
    numbers["kind"] = np.where(np.isnan(numbers["reward"]), Kind.DECISION, Kind.PULL)
    columns = {name: [_stored(name, value) for value in values] for name, values in notes.items()}
    return Events(seq, numbers, Notes(**columns))


def _stored(name, value):
    """A text is stored as it is, so that a test can write a malformed one."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if name in AS_JSON and value is not None and not isinstance(value, str):
        return json.dumps(value, separators=(",", ":"), default=lambda number: number.item())
    return value
