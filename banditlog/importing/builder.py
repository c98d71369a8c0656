"""The second pass of an import: with the whole file known, lay its rows out as events."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditlog.errors import brief, unknown
from banditlog.events import EVENT, Array, Events, Kind, Notes
from banditlog.importing import context, event_rows, survey, times, totals
from banditlog.importing.cells import Cells, each_distinct, flags
from banditlog.importing.spool import ahead, in_order
from banditlog.importing.validator import RowValidator
from banditlog.spec import limits
from banditlog.text import naturally

BATCH = 32_768  # rows laid out at a time
LISTED = 1_000_000  # arms in their lists of candidates
ESCAPED = 12  # characters of JSON that one byte of a cell can become, at most
EXCLUSIONS = 2_000_000_000  # arms not on offer, summed over the rows


class EventBuilder:
    """Making one refuses what is wrong with the file as a whole. After that, `events` cannot fail on its content."""

    def __init__(self, validator: RowValidator) -> None:
        self.validator = validator
        source, settings = validator.source, validator.settings
        if not validator.count:
            skipped = [f"{lines:,} {what}" for what, lines in source.account.items() if lines and what != "header"]
            source.refuse(None, f"has no decisions ({', '.join(skipped)})" if skipped else "has no decisions")
        if validator.count > limits.STEPS:
            source.refuse(None, f"a run may have at most {limits.STEPS:,} pulls", "too-large")
        validator.check_last_row()
        validator.kept_context.check_names(source)
        self.arms = self._arms()
        places = {arm: action for action, arm in enumerate(self.arms)}
        self.actions = [places[name] for name in validator.arm_names.names]  # by code
        rewarded = validator.count - validator.unrewarded
        binary = rewarded > 0 and validator.ones + validator.zeros == rewarded
        totals.refuse_totals(validator, binary)
        self.reward_range = settings.reward_range or ((0.0, 1.0) if binary else None)
        self.timed = validator.missing["time"] < validator.count
        self.scale = self._time_scale()
        if not validator.ordered and validator.first_untimed_line:
            remedy = 'fill it in, or give `time=""` to keep the order'
            source.refuse(validator.first_untimed_line, f"has no time, and the other rows are not in order; {remedy}")
        has_keys = "key" in validator.spool[0].column_names
        self.key_remark = survey.key_remark(validator) if has_keys else None
        if self.key_remark:
            event_rows.refuse_event_rows(validator)
        self.date_remark = survey.date_remark(validator)
        self.keyed = has_keys and not self.key_remark
        self._check_contexts()

    def _time_scale(self) -> float | None:
        """Microseconds per unit of the times, if they are moments and not just numbers."""
        if not self.timed:
            return None
        return 1.0 if self.validator.dated else times.unix_scale(self.validator.earliest, self.validator.latest)

    def _check_contexts(self) -> None:
        """Contexts are put together twice only where their cells are long enough to pass the limit."""
        source = self.validator.source
        for table in self.validator.spool:
            texts = [cells for cells in table.columns if pa.types.is_string(cells.type)]
            size = sum(pc.max(pc.binary_length(cells)).as_py() or 0 for cells in texts)
            size += sum(len(context.encode(name)) for name in (*table.column_names, *source.columns.values()))
            if size * ESCAPED <= limits.CONTEXT_LENGTH:
                continue
            contexts = self._contexts({name: table[name].combine_chunks() for name in table.column_names})
            if contexts is None:
                continue
            too_long = flags(pc.greater(pc.utf8_length(contexts), limits.CONTEXT_LENGTH))
            if too_long.any():
                line = table["line"][too_long.argmax()].as_py()
                problem = f"a context may have at most {limits.CONTEXT_LENGTH:,} characters as JSON"
                source.refuse(line, f"{problem}; shorten or drop the longest column", "too-large")

    def _arms(self) -> tuple[str, ...]:
        validator, source, settings = self.validator, self.validator.source, self.validator.settings
        declared = list(settings.arms)
        if source.format == "vw":  # its actions are numbered from 1, so all below the highest exist
            declared += map(str, range(1, max(map(int, validator.arm_names.names))))
        for name in declared:
            validator.arm_names.code(name, None)
        arms = tuple(naturally(validator.arm_names.names))
        if (arm := settings.propensity_of) is not None:
            if validator.arm_names.find(arm) is None:
                source.refuse(None, f"`propensity_of`: {unknown('arm', arm, arms)}")
            if len(arms) > 2 or validator.missing["propensity"] == validator.count:
                source.refuse(None, "`propensity_of` needs two arms, and a column of probabilities in `propensity`")
        if validator.rows_with_offers * len(arms) - validator.offers > EXCLUSIONS:
            problem = f"its rows leave out more than {EXCLUSIONS:,} arms in all; import it in shorter periods"
            source.refuse(None, problem, "too-large")
        return arms

    def events(self) -> Iterator[Events]:
        for start, numbers, notes in ahead(self._batches()):
            yield _noted(start, numbers, notes)

    def _batches(self) -> Iterator[tuple[int, Array, dict[str, Cells]]]:
        actions, start = np.array(self.actions), 0
        size = min(BATCH, LISTED // len(self.arms)) if self.validator.rows_with_offers else BATCH
        tables = self.validator.spool if self.validator.ordered else in_order(self.validator.spool, "time")
        for table in tables:
            for rows in filter(len, table.combine_chunks().to_batches(size)):
                numbers = np.zeros(len(rows), EVENT)
                numbers["action"], numbers["step"] = actions[rows["arm"]], np.arange(start, start + len(rows))
                for role in ("reward", "propensity"):  # the digest sees the sign of a zero, and the bits of a NaN
                    values = np.asarray(rows[role])
                    numbers[role] = np.where(np.isnan(values), np.nan, values + 0.0)
                numbers["kind"] = np.where(np.isnan(numbers["reward"]), Kind.DECISION.value, Kind.PULL.value)
                yield start, numbers, self._notes(dict(zip(rows.schema.names, rows.columns, strict=True)))
                start += len(rows)

    def _notes(self, rows: dict[str, Cells]) -> dict[str, Cells]:
        """The fields of `Notes` that any row has."""
        moments = None
        if self.scale:
            moments = pa.array(np.round(np.asarray(rows["time"]) * self.scale), from_pandas=True).cast(pa.int64())
        columns = {
            "time": moments,
            "key": rows["key"] if self.keyed else None,
            "context": self._contexts(rows),
            "excluded": self._excluded(rows),
            "unit": rows.get("unit"),
            "outcome": rows.get("outcome"),
        }
        return {name: cells for name, cells in columns.items() if cells is not None and cells.null_count < len(cells)}

    def _contexts(self, rows: dict[str, Cells]) -> Cells | None:
        """Beside the other columns, those that turned out not to be what their names suggested."""
        validator, named = self.validator, self.validator.source.columns
        kept = {name[1:]: name for name in rows if name.startswith(".")}
        if "step" in named and not validator.steps_count_rows:
            kept[named["step"]] = "step text"
        if "time" in named and not self.scale:
            kept[named["time"]] = "time text"
        values = {
            name: validator.texts[column].values(rows[column]) if column in validator.texts else rows[column]
            for name, column in kept.items()
        }
        if "key" in rows and not self.keyed:
            values[named.get("key", "key")] = context.quoted(rows["key"])
        values = {name: cells for name, cells in values.items() if validator.kept_context.keeps(name)}
        return context.objects(rows.get("context"), values)

    def _excluded(self, rows: dict[str, Cells]) -> Cells | None:
        def actions(text: str) -> str | None:
            listed = {self.actions[self.validator.arm_names.code(name, None)] for name in json.loads(text)}
            excluded = set(range(len(self.arms))) - listed if "offered" in rows else listed
            return context.encode(sorted(excluded)) if excluded else None

        lists = rows.get("offered", rows.get("excluded"))
        return None if lists is None else each_distinct(lists, actions)

    def remarks(self) -> Iterator[str]:
        """What a reader of the results should know about how the file was taken."""
        validator, source = self.validator, self.validator.source
        if not validator.ordered:
            yield f"The rows were put in order of {brief(source.columns.get('time', 'time'))}."
        if self.timed and not self.scale:
            yield "The times are plain numbers, not dates: they order the rows, and are kept as context."
        if absent := validator.missing["reward"]:
            if validator.unrewarded:
                yield f"{absent:,} pull(s) have no reward; if that means 0, give `default_reward=0`."
            else:
                yield f"{absent:,} pull(s) have no reward and got the default."
        if not self.reward_range:
            yield "The rewards have no declared range, which intervals and some policies need; see `reward_range`."
        if (absent := validator.missing["propensity"]) == validator.count:
            likely = [name for name in source.others if re.search("prob|propens|pscore", name, re.I)]
            hint = f"; if {brief(likely[0])} holds them, give `propensity`" if likely else ""
            yield f"There are no propensities{hint}."
        elif absent:
            yield f"{absent:,} pull(s) have no propensity."
        yield from filter(None, (self.key_remark, self.date_remark))
        yield from validator.missed_trials.remarks()
        yield from validator.arm_names.remarks()


def _noted(start: int, numbers: Array, columns: dict[str, Cells]) -> Events:
    return Events(start, numbers, Notes(**{name: _listed(cells) for name, cells in columns.items()}))


def _listed(cells: Cells) -> list[Any]:
    """NumPy makes Python's objects faster than Arrow does, but has no null for whole numbers."""
    listed: list[Any] = cells.to_pylist() if cells.null_count else cells.to_numpy(zero_copy_only=False).tolist()
    return listed
