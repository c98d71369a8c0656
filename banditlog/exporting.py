"""Writing a run's pulls as a table that imports back to the same pulls."""

import gzip
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from banditlog.errors import BanditlogError
from banditlog.events import listed_actions
from banditlog.history.pulls import Pulls
from banditlog.history.selection import Filter, select
from banditlog.importing import context
from banditlog.importing.cells import NOTHING, Cells, each_distinct, joined, replaced
from banditlog.importing.formats import EXPORTED, FORMATS, SUFFIXES
from banditlog.importing.parquet import METADATA
from banditlog.importing.roles import LIVE
from banditlog.importing.source import suffix_of
from banditlog.importing.times import UTC
from banditlog.progress import Progress
from banditlog.spec.reading import CheckedValue
from banditlog.store import changes, events, outputs, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import either, escape_name, naturally

Columns = dict[str, Cells]

NAMES = ("arm", "key", "unit")  # the columns of users' text
TIMES = ("time", "reward_time")
ROW_BYTES = 100  # that a row counts for in a Parquet row group, beside its texts


class ExportOptions(TypedDict, total=False):
    """`format` is csv, tsv, jsonl or parquet. By default the target's suffix tells, and "-" gets CSV."""

    format: str | None
    progress: Progress | None


def export(store: Store, run: Run, target: str | os.PathLike[str], **options: Unpack[ExportOptions]) -> int:
    given, name = CheckedValue(options, ""), os.fspath(target)
    given.table(ExportOptions.__annotations__)
    if name != "-" and Path(name).is_file():
        outputs.check_target(Path(name), store.path)
    form = given["format"].choice(EXPORTED) if given["format"] else _implied_format(name)
    if form == "parquet" and name == "-" and sys.stdout.isatty():
        raise BanditlogError("Parquet is not for a terminal; name a file")
    # Arms are listed in the order that an import gives them, so that exporting that import gives the same bytes.
    arms = naturally(stored_specs.arm_names(store, run))
    places = {arm: place for place, arm in enumerate(arms)}
    declared = {"arms": arms, "reward_range": stored_specs.spec_of(store, run).reward_range}
    progress = options.get("progress") or (lambda done, total: None)

    def parts() -> Iterator[Columns]:
        for pulls, absent in _by_lineup(store, run):
            yield _columns(pulls, _excluded(pulls, absent, places), run.source)
            progress(int(pulls.step[-1]) + 1 if len(pulls) else 0, run.pulls)

    with _opened(name, store.path) as file, _gzipped_if_named(name, file) as sink:
        if form == "parquet":
            _write_parquet(sink, parts(), declared)
        else:
            texts = _json(parts()) if form == "jsonl" else _delimited(parts(), "\t" if form == "tsv" else ",")
            for lines in texts:
                sink.write(lines)
    return run.pulls


def _gzipped_if_named(name: str, file: Any) -> AbstractContextManager[Any]:
    if name.lower().endswith(".gz"):
        return gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
    return nullcontext(file)


def _implied_format(name: str) -> str:
    suffix = suffix_of(name)
    form = SUFFIXES.get(suffix) if suffix else "csv"
    if form not in EXPORTED:
        suffixes = either(FORMATS[each].suffixes[0] for each in EXPORTED)
        raise BanditlogError(f"{name}: end the name in {suffixes}, or give `format`", code="unsupported-format")
    return form


@contextmanager
def _opened(name: str, log: Path) -> Iterator[Any]:
    path = Path(name).expanduser()
    if name == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.is_fifo() or path.is_char_device():  # these are written to, not replaced
        with path.open("wb") as file:
            yield file
    else:
        with outputs.drafted(path, log, private=True) as draft:
            yield draft


def _by_lineup(store: Store, run: Run) -> Iterator[tuple[Pulls, set[int]]]:
    """The pulls, after an empty part, each time with the arms that were retired or not yet added."""
    parts = select(store, run, Filter())
    pulls = next(parts)
    yield pulls, set()
    periods = list(changes.lineups(store, run, stored_specs.spec_of(store, run)))
    ends = [period.step for period in periods[1:]] + [run.pulls]
    for (start, lineup), stop in zip(periods, ends, strict=True):
        in_use = set(lineup.arms) - lineup.retired
        absent = {action for action, arm in enumerate(pulls.arms) if arm not in in_use}
        while start < stop:
            if not len(pulls):
                pulls = next(parts)
            count = min(len(pulls), stop - start)
            for part in pulls[:count].split_for_arm_names(len(absent)):
                yield part, absent
            pulls, start = pulls[count:], start + count


def _excluded(pulls: Pulls, absent: set[int], places: dict[str, int]) -> Cells | None:
    def names(text: str) -> str | None:
        arms = [pulls.arms[action] for action in absent.union(listed_actions(text, len(pulls.arms)))]
        return context.encode(sorted(arms, key=places.__getitem__)) if arms else None

    if pulls.excluded is None:
        return None
    return each_distinct(pa.array(pulls.excluded, pa.string()).fill_null("[]"), names)


def _columns(pulls: Pulls, excluded: Cells | None, source: str) -> Columns:
    """A simulation with a wait gets all of a live run's columns, because an import knows `defaulted` by the others."""

    def column(values: Any, kind: Any) -> Cells:
        return pa.nulls(len(pulls), kind) if values is None else pa.array(values, kind, from_pandas=True)

    columns = {"step": pa.array(pulls.step), "arm": pa.array(pulls.arms).take(pulls.action)}
    columns |= {name: column(getattr(pulls, name), pa.float64()) for name in ("reward", "propensity")}
    if pulls.time is None and pulls.defaulted is None:
        return columns
    overrides = pa.array(np.zeros(len(pulls), bool) if pulls.override is None else pulls.override)
    contexts = column(pulls.context, pa.string())
    if source == "live":  # an import has this in its contexts already
        contexts = context.objects(contexts, {"_override": pc.if_else(overrides, "true", NOTHING)})
    columns |= {
        "time": column(pulls.time, pa.int64()).cast(UTC),
        "key": column(pulls.key, pa.string()),
        "excluded": column(None, pa.string()) if excluded is None else excluded,
        "context": contexts,
    }
    if pulls.defaulted is None:
        return columns
    return columns | {
        "unit": column(pulls.unit, pa.string()),
        "reward_time": column(pulls.reward_time, pa.int64()).cast(UTC),
        "defaulted": pa.array(pulls.defaulted),
        "late_reward": column(pulls.late_reward, pa.float64()),
        "parts": column(pulls.parts, pa.string()),
        "override": overrides,
    }


def _write_parquet(sink: Any, parts: Iterator[Columns], declared: dict[str, Any]) -> None:
    schema = pa.table(next(parts)).schema.with_metadata({METADATA: json.dumps(declared)})
    with pq.ParquetWriter(sink, schema, write_page_checksum=True) as writer:
        for group in _row_groups(pa.table(columns, schema) for columns in parts):
            writer.write_table(pa.concat_tables(group).combine_chunks())


def _row_groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    """Cut by the bytes of the rows alone, so that the file is the same however the rows were read."""
    group: list[Any] = []
    used = 0
    for table in tables:
        sizes = np.full(len(table), ROW_BYTES)
        for cells in table.columns:
            if pa.types.is_string(cells.type):
                sizes += np.asarray(pc.binary_length(cells).fill_null(0))
        while (last := np.searchsorted(np.cumsum(sizes), events.PIECE_BYTES - used)) < len(table):
            yield [*group, table[: last + 1]]
            group, used, table, sizes = [], 0, table[last + 1 :], sizes[last + 1 :]
        if len(table):
            group.append(table)
            used += int(sizes.sum())
    if group:
        yield group


def _text(name: str, cells: Cells) -> Cells:
    if name not in TIMES:
        return cells.cast(pa.string())
    return joined(pc.replace_substring(cells.cast(pa.timestamp("us")).cast(pa.string()), " ", "T"), "Z")


def _delimited(parts: Iterator[Columns], delimiter: str) -> Iterable[bytes]:
    def field(name: str, cells: Cells) -> Cells:
        text = _text(name, cells)
        if name in NAMES:
            # The pattern finds every name that may need escaping, so that Python sees only those.
            text = replaced(text, r"^[ '=+\-@]| $|[^ -~]", escape_name)
        if pa.types.is_string(cells.type):
            enclosed = joined('"', pc.replace_substring(text, '"', '""'), '"')
            text = pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), enclosed, text)
        return text

    yield (delimiter.join(next(parts)) + "\n").encode()
    for columns in parts:
        fields = [field(name, cells) for name, cells in columns.items()]
        yield _lines(pc.binary_join_element_wise(*fields, delimiter, null_handling="replace"))


def _json(parts: Iterator[Columns]) -> Iterable[bytes]:
    def value(name: str, cells: Cells) -> Cells:
        text = context.quoted(_text(name, cells)) if name in NAMES + TIMES else _text(name, cells)
        return text.fill_null("null") if name in ("reward", "propensity", *LIVE) else text

    next(parts)
    for columns in parts:
        yield _lines(context.objects(None, {name: value(name, cells) for name, cells in columns.items()}))


def _lines(rows: Cells) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(rows)], joined(rows, "\n"))
    return bytes(pc.binary_join(whole, "")[0].as_buffer())
