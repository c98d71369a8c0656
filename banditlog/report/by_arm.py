"""Pictures of the arms: how often each was pulled, when, and what it paid."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from banditlog.analysis.state import without_chances
from banditlog.errors import BanditlogError
from banditlog.events import Array
from banditlog.report.canvas import ARM_COLOURS, GREY, POLICY_COLOURS, Canvas, Legend, arm_label, number_ticks
from banditlog.report.series import Series, truth_of
from banditlog.report.subject import Group

ARMS_PER_INCH = 12


class Slot(NamedTuple):
    """Where and how one group is drawn."""

    axes: Axes
    places: Array  # of its arms, along x
    width: float
    colour: str


def pulls(canvas: Canvas, series: Series, groups: Sequence[Group], log_y: bool) -> list[str]:
    arms, remarks = _most_pulled(series, groups, int(ARMS_PER_INCH * (canvas.width - 1)))
    counts, sizes = zip(*(series.pulls(group) for group in groups), strict=True)
    heights = np.array(
        [_in_order(series.arms(group), count, arms, blank=0) for group, count in zip(groups, counts, strict=True)]
    )
    panels, slots = _slots(canvas, groups, len(arms), 0.8)
    for (axes, places, width, colour), group, tops in zip(slots, groups, heights, strict=True):
        lefts = places - width / 2
        bars = [[(x, 0), (x, top), (x + width, top), (x + width, 0)] for x, top in zip(lefts, tops, strict=True)]
        axes.add_collection(PolyCollection(bars, facecolors=colour, linewidths=0, label=group.label))
    entries: Legend = [(Patch(color=slot.colour), group.label) for slot, group in zip(slots, groups, strict=True)]
    most = max(heights.max(), 1)
    if log_y:
        panels[0].set_yscale("log")
        panels[0].set_ylim(heights[heights > 0].min(initial=most) / 2, most * 1.5)
    else:
        panels[0].set_ylim(0, most * 1.05)
    _finish(canvas, panels, arms, "pulls", entries if len(panels) == 1 else [])
    return _sampled(groups, sizes) + remarks


def means(canvas: Canvas, series: Series, groups: Sequence[Group], log_y: bool) -> list[str]:
    """Of one run each: a policy drops arms that start badly, so the mean over runs of an arm's mean is too low."""
    left_out = [group for group in groups if series.chose_by_context(group)]
    groups = [group for group in groups if group not in left_out]
    if not groups:
        raise BanditlogError(
            f"the policy of run {left_out[0].first.run} chose by context, so its arms' own means do not compare; use "
            '`kind="contexts"` or `kind="difference"`'
        )
    arms, remarks = _most_pulled(series, groups, int(ARMS_PER_INCH * (canvas.width - 1)))
    if left_out:
        remarks.append(f"Left out: {len(left_out):,} that chose by context, so that the arms' means do not compare.")
    panels, slots = _slots(canvas, groups, len(arms), 0.8 if len(arms) > 15 else 0.15)
    entries: Legend = []
    truths: Legend = []
    any_positive = any_interval = False
    for (axes, places, width, colour), group in zip(slots, groups, strict=True):
        state = series.state(group)
        names = [arm.arm for arm in state]
        table = np.array([(arm.mean, arm.low, arm.high) for arm in state], float)
        mean, low, high = (_in_order(names, column, arms, blank=np.nan) for column in table.T)
        axes.vlines(places, low, high, color=colour, linewidth=1.3)
        [dots] = axes.plot(places, mean, "o", color=colour, markersize=5 if len(arms) < 30 else 3, label=group.label)
        entries.append((dots, group.label))
        any_positive |= bool((mean > 0).any())
        any_interval |= bool(np.isfinite(low).any())
        if (truth := truth_of(group)) is not None:
            level = _in_order(names, truth, arms, blank=np.nan)
            truths = [(axes.hlines(level, places - width / 2, places + width / 2, "black", linewidth=1), "true mean")]
    if log_y and not any_positive:
        raise BanditlogError("no mean is above 0, so the y axis cannot be logarithmic")
    if log_y:
        panels[0].set_yscale("log")
    _finish(canvas, panels, arms, "mean reward", (entries if len(panels) == 1 else []) + truths)
    cautions = dict.fromkeys(without_chances(series.state(group)[0].caution or "") for group in groups)
    intervals = ["Vertical lines are 95% intervals that hold under any policy."] if any_interval else []
    return intervals + _sampled(groups, [1] * len(groups)) + remarks + list(filter(None, cautions))[:2]


def shares(canvas: Canvas, series: Series, groups: Sequence[Group]) -> list[str]:
    total = len({arm for group in groups for arm in series.arms(group)})
    room = len(ARM_COLOURS)
    if total == room + 1:  # a single arm that is left over is named, and takes the grey of the other arms
        room = total
    named, _ = _most_pulled(series, groups, room)
    labels = [arm_label(arm) for arm in named]
    if total > len(named):
        labels.append(f"{total - len(named):,} other arms")
    colours = [*ARM_COLOURS[: len(named)], GREY][: len(labels)]
    titles = [group.label for group in groups]
    panels = canvas.panels(() if titles == [groups[0].first.name] else titles, least_width=1.9)  # the heading has that
    first = 1 if series.log_x else 0  # a logarithmic axis has no 0, so there the first pull lies between 1 and 2
    sizes, last = [], 1
    for axes, group in zip(panels, groups, strict=True):
        edges, table, size = series.shares(group)
        columns = dict(zip(series.arms(group), table.T, strict=False))
        layers = np.column_stack([columns.get(arm, np.zeros(len(table))) for arm in named])
        layers = np.c_[layers, table.sum(axis=1) - layers.sum(axis=1)][:, : len(labels)]
        steps = edges + first
        for layer in axes.stackplot(steps, np.r_[layers, layers[-1:]].T, colors=colours, step="post", linewidth=0.2):
            layer.set_edgecolor("face")  # or the background shows between the layers
        sizes.append(size)
        last = max(last, steps[-1])
    for axes in panels:
        axes.set_xscale("log" if series.log_x else "linear")
        axes.set(xlim=(first, last), ylim=(0, 1))
        number_ticks(axes.xaxis, whole=True)
    number_ticks(panels[0].yaxis, share=True)
    canvas.label(panels, "pulls", "share of pulls at the time")
    canvas.legend([(Patch(color=colour), label) for colour, label in zip(colours, labels, strict=True)])
    return _sampled(groups, sizes)


def _most_pulled(series: Series, groups: Sequence[Group], room: int) -> tuple[list[str], list[str]]:
    """The arms that there is room for, in their own order, and a remark if that is not all."""
    weights = defaultdict[str, float](float)
    for group in groups:
        for arm, count in zip(series.arms(group), series.pulls(group)[0].tolist(), strict=False):
            weights[arm] += count / group.first.pulls
    kept = set(sorted(weights, key=lambda arm: -weights[arm])[:room])
    remark = f"Of {len(weights):,} arms, these are the {room} most pulled."
    return [arm for arm in weights if arm in kept], [remark] if len(weights) > room else []


def _in_order(names: Sequence[str], values: Array, arms: Sequence[str], blank: float) -> Array:
    """One run's values in the order of the picture's arms. Runs are matched by the arms' names."""
    by_name = dict(zip(names, values.tolist(), strict=False))
    return np.array([by_name.get(arm, blank) for arm in arms], float)


def _slots(canvas: Canvas, groups: Sequence[Group], arms: int, widest: float) -> tuple[list[Axes], list[Slot]]:
    """The panels, and a slot for each group.

    Policies stand side by side at each arm where that stays legible, and otherwise get a panel each.
    """
    overlay = len(groups) < len(POLICY_COLOURS) and len(groups) * arms <= ARMS_PER_INCH * canvas.width
    panels = canvas.panels(() if overlay else [group.label for group in groups], max(1.9, 0.5 + arms / 8))
    beside = len(groups) // len(panels)
    width = min(widest, 0.8 / beside)
    slots = []
    for axes in panels:
        for index in range(beside):
            places = np.arange(arms) + width * (index - (beside - 1) / 2)
            slots.append(Slot(axes, places, width, POLICY_COLOURS[index]))
    return panels, slots


def _finish(canvas: Canvas, panels: list[Axes], arms: list[str], y: str, entries: Legend) -> None:
    number_ticks(panels[0].yaxis, whole=y == "pulls")
    canvas.name_arms(panels, arms)
    canvas.label(panels, "arm", y)
    if entries:
        canvas.legend(entries)


def _sampled(groups: Sequence[Group], sizes: Sequence[int]) -> list[str]:
    """Say which runs stand behind a picture, where there are repetitions."""
    if all(len(group.runs) == 1 for group in groups):
        return []
    if max(sizes) == 1:
        return ["The first run of each policy."]
    whole = all(size == len(group.runs) for group, size in zip(groups, sizes, strict=True))
    count = f"{max(sizes):,}" if min(sizes) == max(sizes) else f"{min(sizes):,} to {max(sizes):,}"
    return [f"Means of {'' if whole else 'the first '}{count} runs."]
