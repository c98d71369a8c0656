"""Writing a run's pulls as a table that imports back to the same pulls."""

import gzip
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from banditlog.errors import BanditlogError
from banditlog.events import excluded_actions
from banditlog.history.pulls import Pulls
from banditlog.history.selection import Filter, select
from banditlog.importing import context
from banditlog.importing.cells import NOTHING, Cells, each_distinct, joined, replaced
from banditlog.importing.formats import EXPORTED, FORMATS, SUFFIXES
from banditlog.importing.parquet import METADATA
from banditlog.importing.source import suffix_of
from banditlog.importing.times import UTC
from banditlog.progress import Progress
from banditlog.spec.reading import CheckedValue
from banditlog.store import changes, outputs, stored_specs
from banditlog.store.connection import Store
from banditlog.store.runs import Run
from banditlog.text import either, escape_name

Columns = dict[str, Cells]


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
    declared = {
        "arms": stored_specs.arm_names(store, run),
        "reward_range": stored_specs.spec_of(store, run).reward_range,
    }
    progress = options.get("progress") or (lambda done, total: None)

    def parts() -> Iterator[Columns]:
        for pulls, absent in _by_lineup(store, run):
            yield _columns(pulls, absent)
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


def _excluded(pulls: Pulls, absent: set[int]) -> Cells:
    def names(text: str) -> str | None:
        actions = sorted(absent.union(excluded_actions(text, len(pulls.arms))))
        return context.encode([pulls.arms[action] for action in actions]) if actions else None

    return each_distinct(pa.array(pulls.excluded, pa.string()).fill_null("[]"), names)


def _columns(pulls: Pulls, absent: set[int]) -> Columns:
    columns = {"step": pa.array(pulls.step), "arm": pa.array(pulls.arms).take(pulls.action)}
    columns |= {name: pa.array(getattr(pulls, name), from_pandas=True) for name in ("reward", "propensity")}
    if pulls.time is None:
        return columns
    contexts = pa.array(pulls.context, pa.string())
    if pulls.override is not None:
        flags = pc.if_else(pa.array(pulls.override), "true", NOTHING)
        contexts = context.objects(contexts, {"_override": flags})
    return columns | {
        "time": pa.array(pulls.time, pa.int64()).cast(UTC),
        "key": pa.array(pulls.key, pa.string()),
        "excluded": _excluded(pulls, absent),
        "context": contexts,
    }


def _write_parquet(sink: Any, parts: Iterator[Columns], declared: dict[str, Any]) -> None:
    schema = pa.table(next(parts)).schema.with_metadata({METADATA: json.dumps(declared)})
    with pq.ParquetWriter(sink, schema) as writer:
        for columns in parts:
            writer.write_table(pa.table(columns, schema))


def _text(name: str, cells: Cells) -> Cells:
    if name != "time":
        return cells.cast(pa.string())
    return joined(pc.replace_substring(cells.cast(pa.timestamp("us")).cast(pa.string()), " ", "T"), "Z")


def _delimited(parts: Iterator[Columns], delimiter: str) -> Iterable[bytes]:
    def field(name: str, cells: Cells) -> Cells:
        text = _text(name, cells)
        if name in ("arm", "key"):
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
        text = context.quoted(_text(name, cells)) if name in ("arm", "key", "time") else _text(name, cells)
        return text.fill_null("null") if name in ("reward", "propensity") else text

    next(parts)
    for columns in parts:
        yield _lines(context.objects(None, {name: value(name, cells) for name, cells in columns.items()}))


def _lines(rows: Cells) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(rows)], joined(rows, "\n"))
    return bytes(pc.binary_join(whole, "")[0].as_buffer())
