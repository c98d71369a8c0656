"""The command that fills the compile cache."""

import click

import banditlog
from banditlog.cli import options, output


@click.command()
@options.policies_option("--policy", "policies", help="A policy of your own to compile too.")
@options.json_option
def warm(policies: tuple[str, ...]) -> None:
    """Compile ahead of time, so that no later command has to.

    It covers every command and built-in policy, and touches no log. Run it as the user who will run banditlog, and on
    the same kind of processor. The code is kept in BANDITLOG_CACHE, or else in that user's cache folder.

    \b
    Example:
      banditlog warm
      BANDITLOG_CACHE=/app/cache banditlog warm --policy mine.toml
    """
    folder = banditlog.warm(*policies)
    if output.form() == "json":
        output.show_json({"folder": str(folder)})
    else:
        output.say(f"The compiled code is in {folder}")


COMMANDS = [warm]
