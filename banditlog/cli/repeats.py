"""Refusing an option that is given two values, of which click would keep the last in silence."""

import click


def refuse_repeats(ctx: click.Context, arguments: list[str]) -> None:
    """Read a command's arguments as if all of its options could be repeated, and see whether one is that cannot."""
    options = [each for each in ctx.command.params if isinstance(each, click.Option) and not each.is_flag]
    collecting = click.Command(
        None, params=[click.Option([each.name or "", *each.opts], multiple=True) for each in options]
    )
    given = collecting.make_context(None, list(arguments), resilient_parsing=True, ignore_unknown_options=True).params
    for option in options:
        values = list(dict.fromkeys(given[option.name or ""] or ()))
        if len(values) > 1 and not option.multiple:
            problem = f"{option.opts[0]} was given twice, as {values[0]!r} and {values[1]!r}"
            raise click.UsageError(f"{problem}, but takes one value", ctx)
