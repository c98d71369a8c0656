"""Adding another system's log as a run: read and check all of it, then write it."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import attrs

from banditlog.errors import BanditlogError, TamperedError
from banditlog.importing import parquet
from banditlog.importing.builder import EventBuilder
from banditlog.importing.formats import VOWPAL, reader_of
from banditlog.importing.options import ImportOptions, Settings, settings_from
from banditlog.importing.source import Source, copy_in, format_of, refuse_packed, scratch_file, sha256_of
from banditlog.importing.spool import Spool
from banditlog.importing.validator import RowValidator
from banditlog.spec.reading import CONTROL
from banditlog.spec.run import RunSpec
from banditlog.store import runs, stored_specs
from banditlog.store.connection import Store
from banditlog.store.digests import RunDigest
from banditlog.store.runs import Run

__all__ = ["ImportOptions", "Imported", "import_data"]


@attrs.frozen
class Imported:
    """The run, which was `already` in the log or is new.

    `account` says what became of the `lines` of the source (the rows, for Parquet and frames), and sums to them.
    """

    run: Run
    already: bool
    lines: int
    account: Mapping[str, int]
    remarks: tuple[str, ...]


def import_data(store: Store, source: Any, **options: Unpack[ImportOptions]) -> Imported:
    settings = settings_from(options)
    if store.exists():
        store.connect()  # so that a foreign file is refused before the work, not after
    try:
        with scratch_file() as scratch, closing(Spool()) as spool:
            copy, origin = copy_of(source, scratch, settings)
            if copy.format == "parquet":
                given = {name: value for name, value in options.items() if value is not None}
                settings = settings_from(parquet.declared(copy) | given)
            builder = EventBuilder(RowValidator(copy, reader_of(copy.format), settings, spool))
            os.truncate(scratch, 0)
            account = {"pulls": builder.validator.count}
            account |= {what: lines for what, lines in copy.account.items() if lines > 0}
            spec = _spec(builder, origin | {"format": copy.format, "account": account})
            from banditlog.importing.writing import importing_turn  # brings numba, for which a refusal need not wait

            with importing_turn(store):
                run, already, earlier = _record(store, spec, builder)
    except OSError as error:
        raise BanditlogError(f"{error.filename or tempfile.gettempdir()}: {error.strerror or error}") from None
    remarks = [] if already else list(builder.remarks())
    if earlier:
        remarks.append(f"Run {earlier[-1].run} is the same data, imported with other options.")
    return Imported(run=run, already=already, lines=copy.lines, account=account, remarks=tuple(remarks))


def copy_of(source: Any, path: Path, settings: Settings) -> tuple[Source, dict[str, Any]]:
    """A file or a frame, copied to `path`, and where it came from."""
    if not isinstance(source, str | os.PathLike):
        _check_no_header(settings, "frame")
        parquet.save(source, path)
        copy = Source(name="data", path=path, format="frame", encoding="", named=settings.named)
        return copy, {"sha256": sha256_of(path)}
    file = os.fspath(source)
    if settings.format in VOWPAL and (settings.named or settings.propensity_of):
        raise BanditlogError(f'`format="{settings.format}"` fixes what each field means; leave out the column options')
    hashes = copy_in(file, path)
    refuse_packed(file, path)
    copy = Source(
        name="standard input" if file == "-" else file,
        path=path,
        format=settings.format or format_of(file, path),
        encoding=settings.encoding or "utf-8-sig",
        named=settings.named,
        no_header=settings.no_header,
    )
    _check_no_header(settings, copy.format)
    return copy, {"file": CONTROL.sub("_", Path(file).name)} | hashes


def _check_no_header(settings: Settings, format: str) -> None:
    if settings.no_header and format not in ("csv", "tsv"):
        raise BanditlogError("`no_header` is only for CSV and TSV; leave it out")


def _spec(builder: EventBuilder, origin: dict[str, Any]) -> RunSpec:
    validator, settings = builder.validator, builder.validator.settings
    options = ("default_reward", "propensity_of", "decimal", "dates", "encoding")
    origin["columns"] = validator.source.columns
    origin |= {option: value for option in options if (value := getattr(settings, option)) is not None}
    origin |= {flag: True for flag in ("no_header", "exact_names") if getattr(settings, flag)}
    if settings.context is not None:
        origin["context"] = list(settings.context)
    name = settings.name or _name(origin.get("file", "data"))
    return RunSpec("imported", name, builder.arms, builder.reward_range, horizon=validator.count, origin=origin)


def _name(file: str) -> str:
    """A run's name from its file's. A name of digits alone would be taken for a run's number."""
    if file == "-":
        return "stdin"
    unpacked = file[:-3] if file.lower().endswith(".gz") else file
    stem = Path(unpacked).stem.strip()
    if not stem:
        return "import"
    return f"import-{stem}" if stem.isdigit() else stem


class _Outcome(NamedTuple):
    run: Run
    already: bool
    same_data: list[Run]  # the runs that read the same data in another way


def _record(store: Store, spec: RunSpec, builder: EventBuilder) -> _Outcome:
    from banditlog.importing.writing import write_new

    specs = {run: stored_specs.spec_of(store, run) for run in runs.imported(store)}
    same_data = [run for run, other in specs.items() if _content(other) == _content(spec)]
    for run in same_data:
        declared_alike = (specs[run].arms, specs[run].reward_range) == (spec.arms, spec.reward_range)
        if declared_alike and _holds(store, run, builder):
            return _Outcome(run, already=True, same_data=[])
    settings = builder.validator.settings
    if taken := runs.named(store, spec.name):
        if settings.name:
            message = f"run {taken[0].run} is called {spec.name!r} already; choose another name"
            raise BanditlogError(message, code="conflict")
        names = (f"{spec.name}-{number}" for number in count(2))
        spec = attrs.evolve(spec, name=next(name for name in names if not runs.named(store, name)))
    [run] = write_new(store, [(spec, builder.events())], lambda rows: settings.progress(rows, builder.validator.count))
    return _Outcome(run, already=False, same_data=same_data)


def _content(spec: RunSpec) -> Any:
    origin = spec.origin or {}
    return origin.get("unpacked_sha256", origin.get("sha256"))


def _holds(store: Store, run: Run, builder: EventBuilder) -> bool:
    """Whether the run has just these events, whichever options led to them."""
    digest = RunDigest(store, run, stored_specs.stored_spec(store, run.spec))
    try:
        for batch in builder.events():
            digest.add(batch)
    except TamperedError:  # these have notes where the run has none
        return False
    return digest.hex == run.digest
