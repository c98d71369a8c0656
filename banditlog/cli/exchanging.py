"""Commands that bring other systems' logs in, and take pulls out."""

from typing import Any

import click

from banditlog.cli import options, output
from banditlog.log import Log
from banditlog.store.runs import Run


@click.command("import")
@click.argument("file")
@click.option("--arm")
@click.option("--reward")
@click.option("--propensity")
@click.option("--time")
@click.option("--name")
@click.option("--arms", type=options.Listed())
@click.option("--reward-range", type=options.Listed(click.FLOAT))
@options.table_options
def import_(log: Log, file: str, **given: Any) -> None:
    """Add another system's log as a run.

    \b
    Example:
      banditlog import clicks.csv
    """
    output.show_records(Run, [log.import_data(file, **given).run], output.fields("run", "name", "pulls"))


COMMANDS = [import_]
