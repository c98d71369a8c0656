"""Pictures of runs and experiments."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

import attrs
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from banditlog.errors import BanditlogError
from banditlog.progress import Progress
from banditlog.report import by_arm, by_context, difference, over_time
from banditlog.report.against import families, finals, label_without
from banditlog.report.canvas import MOST_LINES, BorrowedCanvas, Canvas, rendered
from banditlog.report.series import Series
from banditlog.report.subject import Group, Subject, subject_of
from banditlog.spec.reading import CheckedValue
from banditlog.store import outputs
from banditlog.store.connection import Store
from banditlog.store.runs import RunLike

KINDS = {
    "reward": "Average reward",
    "regret": "Regret",
    "best": "Pulls of the best arm",
    "pulls": "Pulls of each arm",
    "share": "Share of each arm",
    "means": "Mean reward of each arm",
    "difference": "Difference from the control",
    "contexts": "Who gets which arm",
}
OVER_TIME = ("reward", "share", "difference")  # the kinds that an import has only if it is in order
OF_POLICIES = ("reward", "regret", "best")  # the kinds with a line for each policy


class PlotOptions(TypedDict, total=False):
    """`kind` is one of KINDS, and `width` is in inches. With `out`, the figure is also written there.

    `against` names the number along x, or one for each policy. `ax` is drawn on in place of a new figure.
    `by` is the column of a contexts plot. `reword` is applied to each remark, as the command line does for its flags.
    """

    kind: str
    out: str | os.PathLike[str] | None
    per_step: bool
    against: str | Sequence[str] | None
    lai_robbins: bool
    log_x: bool | None
    log_y: bool
    width: float
    title: str | None
    ax: Axes | None
    control: str | None
    by: str | None
    reword: Callable[[str], str] | None
    progress: Progress | None


@attrs.frozen
class View:
    """What to draw of a subject. If `log_x` is None, the values of `against` decide."""

    kind: str
    per_step: bool = False
    against: tuple[str, ...] = ()
    lai_robbins: bool = False
    log_x: bool | None = None
    log_y: bool = False
    title: str | None = None
    by: str | None = None

    def __attrs_post_init__(self) -> None:
        kind = self.kind
        if self.by is not None and kind != "contexts":
            raise BanditlogError('`by` goes with `kind="contexts"`')
        if (self.log_x or self.log_y) and kind == "contexts":
            raise BanditlogError("a contexts plot has shares of groups, so neither axis can be logarithmic")
        if self.log_x and kind in ("pulls", "means"):
            raise BanditlogError(f"a {kind} plot has arms along x, so only its y axis can be logarithmic")
        if self.log_y and kind == "share":
            raise BanditlogError("a share plot is stacked, so only its x axis can be logarithmic")
        if self.log_y and kind == "difference":
            raise BanditlogError("a difference may be negative, so only the x axis can be logarithmic")
        if (self.per_step or self.against) and kind not in OF_POLICIES:
            raise BanditlogError("`per_step` and `against` go with the kinds reward, regret and best")
        if self.per_step and self.against:
            raise BanditlogError("`per_step` has steps along x, so it does not go with `against`")
        if self.lai_robbins and (kind != "regret" or self.per_step):
            raise BanditlogError('`lai_robbins` bounds the regret so far; give `kind="regret"`, without `per_step`')


def plot(
    store: Store,
    which: Sequence[RunLike],
    *,
    kind: str = "reward",
    out: str | os.PathLike[str] | None = None,
    against: str | Sequence[str] | None = None,
    width: float = 8,
    ax: Axes | None = None,
    per_step: bool = False,
    lai_robbins: bool = False,
    log_x: bool | None = None,
    log_y: bool = False,
    title: str | None = None,
    control: str | None = None,
    by: str | None = None,
    reword: Callable[[str], str] | None = None,
    progress: Progress | None = None,
) -> Figure:
    """Draw experiments, policies or runs, by default the latest experiment."""
    if isinstance(against, str):
        against = [name.strip() for name in against.split(",")]
    names = CheckedValue(against, "", "against")
    view = View(
        kind=CheckedValue(kind, "", "kind").choice(KINDS),
        per_step=per_step,
        against=() if against is None else tuple(each.text() for each in names.items("names", MOST_LINES)),
        lai_robbins=lai_robbins,
        log_x=log_x,
        log_y=log_y,
        title=None if title is None else CheckedValue(title, "", "title").text(),
        by=None if by is None else CheckedValue(by, "", "by").text(),
    )
    width = CheckedValue(width, "", "width").number(4, 40)
    if not isinstance(ax, Axes | None):
        CheckedValue(ax, "", "ax").expected("one matplotlib Axes")
    if control is not None and view.kind != "difference":
        raise BanditlogError('`control` goes with `kind="difference"`')
    target = None if out is None else Path(out).expanduser()
    if target:
        outputs.check_target(target, store.path, (".png", ".svg", ".pdf"))
    subject = subject_of(store, which)
    series = Series(store, pictured(subject), log_x=bool(log_x), progress=progress, control=control, reword=reword)
    figure = draw(Canvas(width) if ax is None else BorrowedCanvas(ax), series, subject, view)
    if target:
        with outputs.drafted(target, store.path, private=False) as draft:
            draft.write(rendered(figure, target.suffix[1:].lower()))
    return figure


def pictured(subject: Subject) -> list[Group]:
    """The groups that a picture has room for, in their own order."""
    ranked = sorted(subject.groups, key=lambda group: sum(run.regret or 0 for run in group.runs) / len(group.runs))
    kept = set(ranked[:MOST_LINES])
    return [group for group in subject.groups if group in kept]


def draw(canvas: Canvas, series: Series, subject: Subject, view: View) -> Figure:
    kind, log_y, groups = view.kind, view.log_y, subject.groups if view.against else pictured(subject)
    if kind in OVER_TIME and (unordered := next(filter(series.is_sorted, groups), None)):
        raise BanditlogError(
            f"the rows of run {unordered.first.run} are sorted and have no times, so there is no course over time to "
            'draw; use `kind="means"` or `kind="pulls"`, or import the file with its `time`'
        )
    if view.against:
        found = families(series.store, groups, view.against)
        remarks = finals(canvas, found, view.against, kind, log_x=view.log_x, log_y=log_y, lai_robbins=view.lai_robbins)
    elif kind == "share":
        remarks = by_arm.shares(canvas, series, groups)
    elif kind == "pulls":
        remarks = by_arm.pulls(canvas, series, groups, log_y)
    elif kind == "difference":
        remarks = difference.differences(canvas, series, groups)
    elif kind == "contexts":
        remarks = by_context.allocations(canvas, series, groups, view.by)
    elif kind == "means":
        remarks = by_arm.means(canvas, series, groups, log_y)
    else:
        remarks = over_time.curves(canvas, series, groups, kind, log_y, view.per_step, view.lai_robbins)
    if view.lai_robbins:
        remarks.append("The bound holds only in the long run, so a good policy may stay below it.")
    if len(groups) < len(subject.groups):
        by_regret = all(group.summarised for group in subject.groups)
        which = "with the least regret" if by_regret else "that there is room for"
        remarks.append(f"Of {len(subject.groups):,} policies, these are the {len(groups)} {which}.")
    if subject.study and subject.study.unfinished:
        remarks.append(f"{subject.study.unfinished:,} unfinished run(s) are left out.")
    about = label_without(subject.title, view.against[0]) if view.against else subject.title
    usual = f"{KINDS[kind]}: {about}" if canvas.width >= 6 else KINDS[kind]
    canvas.heading(usual if view.title is None else view.title, list(map(series.reword, remarks)))
    return canvas.figure
