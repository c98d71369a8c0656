"""The picture of a conclusion: each arm's difference from the control, and its interval, as the run went on."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from banditlog.analysis.conclude import Course
from banditlog.errors import BanditlogError
from banditlog.report.canvas import INK, POLICY_COLOURS, Canvas, Legend, arm_label, number_ticks
from banditlog.report.series import Series
from banditlog.report.subject import Group

MOST = 4  # arms; more bands would run into one


def differences(canvas: Canvas, series: Series, groups: Sequence[Group]) -> list[str]:
    [group, *others] = groups
    if others:
        raise BanditlogError("a difference plot is of one run; give its name or number")
    course = series.course(group)
    conclusion = course.conclusion
    names = [row.arm for row in conclusion.arms]
    rivals = [action for action, name in enumerate(names) if name != conclusion.control]
    last_low = np.nan_to_num(course.low[-1], nan=-np.inf)
    contenders = (conclusion.leader, course.rival)
    surest_first = sorted(rivals, key=lambda action: (names[action] not in contenders, -last_low[action]))
    shown = sorted(surest_first[:MOST])
    [axes] = canvas.panels()
    legend: Legend = []
    for action, colour in zip(shown, POLICY_COLOURS, strict=False):
        label = arm_label(names[action])
        [line] = axes.plot(course.decisions, course.estimate[:, action], color=colour, linewidth=1.5, label=label)
        axes.fill_between(
            course.decisions, course.low[:, action], course.high[:, action], color=colour, alpha=0.12, lw=0
        )
        if np.isnan(course.estimate[:-1, action]).all():  # a single look makes no line
            axes.plot(course.decisions[-1], course.estimate[-1, action], "o", color=colour, clip_on=False)
            ends = course.low[-1, action], course.high[-1, action]
            axes.vlines(course.decisions[-1], *ends, color=colour, linewidth=2, clip_on=False)
        for edge in (course.low, course.high):
            axes.plot(course.decisions, edge[:, action], color=colour, linewidth=0.6, alpha=0.7)
        legend.append((line, label))
    legend.append((axes.axhline(0, color="black", linewidth=1), f"{conclusion.control} (control)"))
    if series.margin:
        for level in (-series.margin, series.margin):
            line = axes.axhline(level, color=INK, linewidth=1, linestyle=(0, (6, 4)))
        legend.append((line, "margin"))
    _scale(axes, course, shown, series)
    canvas.label([axes], "decisions", "reward per decision, less the control's")
    canvas.legend(legend)
    kind = "approximate 95% intervals" if conclusion.approximate else "95% intervals"
    remarks = [f"Arms are compared within the same moment. Bands are {kind} that hold however often you look."]
    if conclusion.message.startswith("Cannot tell"):
        remarks = [conclusion.message]
    if len(group.runs) > 1:
        remarks.append("This is the first run.")
    if len(rivals) > MOST:
        first = "The leader and its nearest rival are shown, and then" if conclusion.leader else "Shown are"
        remarks.append(f"There are {len(rivals):,} arms beside the control. {first} those with the highest lower ends.")
    return remarks


def _scale(axes: Axes, course: Course, shown: list[int], series: Series) -> None:
    """The first intervals are as wide as the range, so only the last three quarters of the run set the limits."""
    later = course.decisions >= course.decisions[-1] / 4
    values = np.ravel([table[later][:, shown] for table in (course.low, course.estimate, course.high)])
    values = np.r_[values[np.isfinite(values)], -(series.margin or 0), series.margin or 0]
    room = 0.08 * np.ptp(values) or 1
    axes.set_xscale("log" if series.log_x else "linear")
    axes.set_xlim(max(course.decisions[0], 1) if series.log_x else 0, max(course.decisions[-1], 2))
    axes.set_ylim(values.min() - room, values.max() + room)
    number_ticks(axes.xaxis, whole=True)
    number_ticks(axes.yaxis)
