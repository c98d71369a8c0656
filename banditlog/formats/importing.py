"""Adding another system's log as a run."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import attrs
import numpy as np
import pyarrow as pa
from pyarrow import csv

from banditlog.running.recorder import Recorder
from banditlog.spec.events import EVENT, Events, Kind
from banditlog.spec.run import RunSpec
from banditlog.store import runs
from banditlog.store.connection import Store
from banditlog.store.runs import Run


class ImportOptions(TypedDict, total=False):
    name: str | None
    arm: str | None
    reward: str | None
    propensity: str | None
    time: str | None
    arms: Sequence[str] | None
    reward_range: tuple[float, float] | None


@attrs.frozen
class Imported:
    run: Run


def import_data(store: Store, source: Any, **options: Unpack[ImportOptions]) -> Imported:
    is_file = isinstance(source, str | Path)
    table = csv.read_csv(source) if is_file else pa.table(source)
    columns = {name: table[name].to_pylist() for name in table.column_names}
    named = [str(arm) for arm in columns.pop(options.get("arm") or ("arm" if "arm" in columns else "action"))]
    arms = sorted({*named, *map(str, options.get("arms") or ())}, key=lambda arm: (len(re.sub(r"\D", "", arm)), arm))
    numbers, actions = np.zeros(len(named), EVENT), {arm: action for action, arm in enumerate(arms)}
    numbers["action"], numbers["step"] = [actions[arm] for arm in named], np.arange(len(named))
    for role in ("reward", "propensity"):
        values = np.array(columns.pop(str(options.get(role) or role), np.nan), float)
        numbers[role] = np.where(np.isnan(values), np.nan, values + 0.0)
    numbers["kind"] = np.isnan(numbers["reward"]) * Kind.DECISION.value
    columns.pop(options.get("time") or "time", None)
    rows = zip(*columns.values(), strict=True)
    contexts = (json.dumps(dict(zip(columns, row, strict=True)), separators=(",", ":"), default=str) for row in rows)
    notes = [(seq, None, None, context, None) for seq, context in enumerate(contexts)]
    unit = np.isin(np.nan_to_num(numbers["reward"]), (0, 1)).all()
    bounds = options.get("reward_range") or ((0, 1) if unit else None)
    name = options.get("name") or (Path(source).name.split(".")[0] if is_file else "data")

    def write() -> Run:
        origin = {"number": len(runs.listed(store))}
        span = bounds and (float(bounds[0]), float(bounds[1]))
        spec = RunSpec("imported", name, tuple(arms), span, horizon=len(named), origin=origin)
        [run] = runs.of_spec(store, runs.register(store, spec))
        Recorder(store, run).append(Events(0, numbers, notes))
        return runs.find(store, run)

    store.create()
    return Imported(store.transact(write))
