"""Commands that look things up in a log."""

import json
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from banditlog.cli import options, output
from banditlog.cli.tables import Figure, rounded
from banditlog.errors import TamperedError, unknown
from banditlog.log import Log
from banditlog.store.runs import Run

if TYPE_CHECKING:
    from banditlog.history.pulls import Pulls

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TEXT_COLUMNS = ("step", "arm", "count", "reward", "propensity", "key", "time", "late_reward")  # JSON and CSV have all


@click.command()
@click.option("--experiment", metavar="NAME", help="Only the runs of this experiment.")
@options.policy_option("Only the runs of this policy.")
@options.table_options
def runs(log: Log, experiment: str | None, policy: str | None) -> None:
    """List the runs in the log.

    \b
    Example:
      banditlog runs --policy moss
    """
    short = {"regret": lambda run: rounded(run.regret), "digest": lambda run: run.digest[:12]}
    found = log.runs(experiment=experiment, policy=policy)
    output.show_records(Run, found, output.fields("run", "name", "pulls", "status") | short)
    for field, name in {"experiment": experiment, "policy": policy}.items():
        if name and not found and not log.runs(**{field: name}):
            known = dict.fromkeys(getattr(run, field) or "" for run in log.runs())
            output.note(f"No run has this {field}: {unknown(field, name, known)}")


@click.command()
@options.run_argument
@click.option("--arm", multiple=True, metavar="NAME", help="Only this arm. May be repeated.")
@click.option("--from", "first", type=int, default=0, metavar="STEP", help="The first step.")
@click.option("--to", "last", type=int, metavar="STEP", help="The last step, which is included.")
@click.option("--reward", type=float, help="Only this reward.")
@click.option("--min-reward", type=float, help="Only rewards of at least this.")
@click.option("--max-reward", type=float, help="Only rewards of at most this.")
@click.option("--limit", type=int, metavar="N", help="Only the first N matches, or of those that --tail leaves.")
@click.option("--tail", type=int, metavar="N", help="Only the last N matches.")
@click.option("--follow", "-f", is_flag=True, help="Wait for more, until the run is finished or Ctrl-C.")
@options.table_options
def events(log: Log, run: str, reward: float | None, **filters: Any) -> None:
    """Show a run's pulls: step, arm, reward and propensity.

    \b
    Example:
      banditlog events 1 --arm 2 --reward 1 --tail 5
    """
    if reward is not None:
        if filters["min_reward"] is not None or filters["max_reward"] is not None:
            raise click.UsageError("give --reward, or a range with --min-reward and --max-reward, not both")
        filters |= {"min_reward": reward, "max_reward": reward}
    parts = log.stream(run, **filters)
    names = [name for name in next(parts).columns if name != "action"]
    # Ctrl-C is the usual end of --follow, and JSON must still get its closing bracket.
    until_interrupted = suppress(KeyboardInterrupt) if filters["follow"] else nullcontext()
    if output.form() == "text":
        first: list[Pulls] = []  # the table is printed as it comes, so its first rows decide
        with until_interrupted:
            first = list(islice(parts, 1))
        has_units = any(pulls.unit is not None and any(pulls.unit) for pulls in first)
        names = [name for name in names if name in TEXT_COLUMNS or (name == "unit" and has_units)]
        parts = chain(first, parts)

    def rows() -> Any:
        with until_interrupted:
            for pulls in parts:
                pieces = pulls.split_for_arm_names() if "excluded" in names else [pulls]
                for part in pieces:
                    yield list(zip(*(_column(part, name) for name in names), strict=True))

    output.show_parts(names, rows())


def _column(pulls: "Pulls", name: str) -> Sequence[Any]:
    array = getattr(pulls, name)
    values: list[Any] = array.tolist()
    try:
        if name in ("time", "reward_time"):
            return [None if time is None else _time(time) for time in values]
        if name in ("context", "parts"):
            return [text and json.loads(text) for text in values]
    except (ValueError, OverflowError, RecursionError):
        raise TamperedError(f"an event has a malformed {name}; see 'banditlog audit'") from None
    if name == "probabilities":
        return pulls.probabilities_by_arm()
    if name in ("excluded", "offered"):
        from banditlog.events import listed_actions  # brings NumPy, which `runs` should not wait for

        return [text and [pulls.arms[each] for each in listed_actions(text, len(pulls.arms))] for text in values]
    if name == "reward" and pulls.defaulted is not None and output.form() == "text":
        return list(map(_reward, values, pulls.defaulted.tolist()))
    if array.dtype == float and (array != array).any():  # only NaN differs from itself
        return [None if math.isnan(value) else value for value in values]
    return values


def _reward(value: float, defaulted: bool) -> Figure:
    if math.isnan(value):
        return Figure("pending")
    return Figure(f"{value:g} (default)" if defaulted else f"{value:g}")


def _time(microseconds: int) -> str:
    moment = EPOCH + timedelta(microseconds=microseconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if output.form() == "text" else moment.isoformat()


@click.command()
@click.argument("query")
@options.table_options
def sql(log: Log, query: str) -> None:
    """Run a read-only SQL query on the log.

    \b
    Example:
      banditlog sql "select arm, avg(reward) from pulls where run = 1 group by 1"
    """
    rows = log.sql_stream(query)
    output.show_rows(next(rows), rows)


@click.command()
@click.argument("target", type=click.Path())
@options.log_option
def backup(log: Log, target: str) -> None:
    """Copy the whole log into one new file, also while others write.

    \b
    Example:
      banditlog backup copy.db
    """
    log.backup(target)
    output.note(f"Copied {log.path} to {target}.")


COMMANDS = [runs, events, sql, backup]
