"""The command that asks what another policy would have earned."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from banditlog.cli import options, output
from banditlog.cli.flags import with_flags
from banditlog.cli.tables import Figure, interval, rounded
from banditlog.log import Log

if TYPE_CHECKING:
    from banditlog.rescore.scores import Score


@click.command()
@options.run_argument
@options.policies_option(
    "--policy",
    help="uniform, always:ARM, weights:a=0.2,b=0.8, column:NAME, arm-in:COLUMN, or a policy that learns.",
    required=True,
)
@click.option("--reward", metavar="FORMULA", help="Another reward, from reward, action, step and context columns.")
@click.option(
    "--reward-range",
    type=options.Listed(click.FLOAT),
    metavar="LOW,HIGH",
    help="What that reward can be, or the run's own if it declared none.",
)
@click.option("--by", metavar="COLUMN", help="Split the result by a context column.")
@click.option("--floor", type=float, help="The least probability that the logger ever gave an arm on offer.")
@click.option(
    "--horizon",
    type=int,
    metavar="STEPS",
    help="Replay a learner's first STEPS exactly.  [default: estimate for the log's own length]",
)
@click.option(
    "--constant-means/--no-constant-means",
    default=None,
    help="Assume that no arm's mean moves and that the logger read no context, which needs no propensities.  "
    "[default: only in a simulation without drift]",
)
@options.table_options
def rescore(log: Log, run: str, policy: tuple[str, ...], **settings: Any) -> None:
    """Estimate what other policies would have earned.

    Each gets a 95% interval that holds on adaptively collected data, a likely range, or a verdict on why the log
    cannot tell.

    \b
    Example:
      banditlog rescore 1 --policy uniform --policy always:2 --policy thompson
    """
    with output.progress("Re-scoring") as progress:
        scores = log.rescore(run, *policy, progress=progress, **settings)
    if output.form() != "text":
        output.show_records(type(scores[0]), scores, {})
        return
    _show_tables(scores)
    for score in scores:
        _explain(score)
    left_out = {"warm-up step(s)": scores[0].warmup, "override(s)": scores[0].overrides}
    if counts := [f"{count:,} {what}" for what, count in left_out.items() if count]:
        output.say()
        output.say(f"Left out: {' and '.join(counts)}.")


def _show_tables(scores: list["Score"]) -> None:
    """A learner's first steps get a table of their own, since they cannot be set beside a whole run."""
    from banditlog.rescore.scores import by_horizon

    for index, (first_steps, alike) in enumerate(by_horizon(scores).items()):
        if index:
            output.say()
        output.show_records(type(alike[0]), alike, _columns(alike, first_steps))


def _columns(scores: list["Score"], first_steps: int | None) -> dict[str, Callable[["Score"], Any]]:
    columns = output.fields("policy") if scores[0].group is None else output.fields("group", "policy")
    if scores[0].group is not None and any(score.method == "resampling" for score in scores):
        columns["steps"] = lambda score: score.scored
    columns[f"first {first_steps:,} steps" if first_steps else "estimate"] = lambda score: rounded(score.estimate)
    if any(score.method != "resampling" for score in scores):
        columns["95% interval"] = lambda score: interval(score.low, score.high, 3)
    if any(score.shows_likely for score in scores):
        columns["likely range"] = _likely_range
    if not first_steps:
        columns["logged"] = lambda score: rounded(score.logged)
    if any(score.ess is not None for score in scores):
        columns["ess"] = lambda score: Figure("-" if score.ess is None else f"{score.ess:.0f}")
    if any(score.truth is not None for score in scores):
        columns["truth"] = lambda score: rounded(score.truth)
    return columns


def _likely_range(score: "Score") -> Figure:
    return interval(score.likely_low, score.likely_high, 3) if score.shows_likely else Figure("-")


def _explain(score: "Score") -> None:
    output.say()
    subject = score.policy if score.group is None else f"{score.policy} in {score.group!r}"
    output.say(f"{subject}: {with_flags(score.verdict)}")
    if score.difference is not None and score.difference_low is not None:
        doubt = interval(score.difference_low, score.difference_high, 3)
        output.say(f"Difference from the logged policy: {score.difference:+.3g} ({doubt}).", "  ")
    if score.snips is not None and not score.unsupported and not score.constant_means:
        output.say(f"IPS {rounded(score.ips)}, SNIPS {rounded(score.snips)}, doubly robust {rounded(score.dr)}.", "  ")
        rows = ", ".join(f"step {row.step} ({100 * row.share:.3g}%)" for row in score.heaviest)
        output.say(f"Heaviest rows: {rows}.", "  ")
    if score.queue_reward is not None:
        lasted = f"for the {score.kept:,} steps that they last"
        output.say(f"On the logged rewards in their order it earns {rounded(score.queue_reward)}, {lasted}.", "  ")
    if score.same_luck is not None:
        output.say(f"On the same luck it earns {rounded(score.same_luck)} over the whole run: one sample.", "  ")


COMMANDS = [rescore]
