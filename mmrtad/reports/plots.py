"""The report's plots, each as SVG."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from io import BytesIO
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmrtad.evaluation.average_precision import RECALLS
from mmrtad.structures.drawing import COLOURS

MAX_PLOTTED_CLASSES = 60
_MARKERS = "os^Dv<>"
_MAX_LEGEND = len(COLOURS)
_STYLE: dict = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # a class name with dollar signs stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}

Arguments = ParamSpec("Arguments")


def _as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        svg = BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
        return svg.getvalue()

    return render


@_as_svg
def training_curves(histories: Mapping[str, list[dict]]) -> Figure:
    """Plot the loss and the validation AP over all phases."""
    figure = Figure(figsize=(10, 3.4))
    loss_axes, ap_axes = figure.subplots(1, 2, sharex=True)
    done = 0
    for (name, epochs), colour in zip(histories.items(), COLOURS, strict=False):
        x = [done + epoch["epoch"] for epoch in epochs]
        loss_axes.plot(x, [epoch["loss"] for epoch in epochs], ".-", color=colour, label=name)
        scored = [epoch for epoch in epochs if "val" in epoch]
        x = [done + epoch["epoch"] for epoch in scored]
        for key, style in (("ap", ".-"), ("ap50", ".:")):
            label = None if done else key.upper()
            ap_axes.plot(
                x, [epoch["val"][key] for epoch in scored], style, color=colour, label=label
            )
        done += len(epochs)
    for axes, title in ((loss_axes, "training loss"), (ap_axes, "validation AP")):
        axes.set(xlabel="epoch, over all phases", ylabel=title, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure


@_as_svg
def precision_recall_curves(precision: np.ndarray, classes: Sequence[str]) -> Figure:
    """Plot (classes, RECALLS) precisions, which are NaN for a class without boxes."""
    figure = Figure(figsize=(6, 4.4))
    axes = figure.subplots()
    scored = np.flatnonzero(~np.isnan(precision[:, 0])).tolist()
    is_few = len(scored) <= _MAX_LEGEND
    style: dict = {} if is_few else {"color": "#BBBBBB", "linewidth": 0.7}
    lines = [axes.plot(RECALLS, precision[i], **style)[0] for i in scored[:MAX_PLOTTED_CLASSES]]
    entries = list(zip(lines, (classes[i] for i in scored), strict=True)) if is_few else []
    if len(scored) > 1:
        mean = axes.plot(RECALLS, precision[scored].mean(axis=0), "k", linewidth=2.5)[0]
        entries.append((mean, "mean"))
    axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    if entries:
        figure.legend(*zip(*entries, strict=True), loc="outside right upper")
    return figure


@_as_svg
def confusion_matrix(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Plot a confusion matrix; of many classes, those with the most boxes and detections."""
    busiest = np.argsort(-(counts.sum(axis=0) + counts.sum(axis=1))[:-1], kind="stable")
    shown = [*sorted(busiest[:MAX_PLOTTED_CLASSES]), len(classes)]
    names = [[*classes, "(nothing)"][index] for index in shown]
    counts = counts[np.ix_(shown, shown)]
    side = max(4.4, 0.3 * len(names) + 2)
    figure = Figure(figsize=(side + 0.4, side))
    axes = figure.subplots()
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(
            column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8
        )
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="detected as", ylabel="labelled as")
    return figure


@_as_svg
def channels(before: Mapping[str, int], after: Mapping[str, int]) -> Figure:
    """Plot each conv's output channels before and after pruning."""
    figure = Figure(figsize=(10, 3.2))
    axes = figure.subplots()
    positions = range(len(before))
    axes.bar(positions, list(before.values()), color=COLOURS[1], label="removed")
    axes.bar(positions, [after[name] for name in before], color=COLOURS[0], label="kept")
    parts = [name.split(".")[:2] for name in before]
    owners = [
        part[-1] if part[0] == "backbone" and part[-1][:5] in ("block", "stage") else part[0]
        for part in parts
    ]
    firsts = {owner: position for position, owner in reversed(list(enumerate(owners)))}
    firsts.pop("backbone", None)
    axes.set_xticks(list(firsts.values()), list(firsts), rotation=30, ha="right")
    axes.set(xlabel="conv layers, in order", ylabel="output channels")
    axes.legend()
    return figure


@_as_svg
def accuracy_against_latency(rows: Sequence[dict], setting: str) -> Figure:
    """Plot AP against latency. A model and its pruned forms share a colour."""
    figure = Figure(figsize=(8.5, 4))
    axes = figure.subplots()
    families = list(dict.fromkeys(row["model"].partition(",")[0] for row in rows))
    seen: Counter[int] = Counter()
    for row in rows:
        family = families.index(row["model"].partition(",")[0])
        axes.errorbar(
            row["network_ms"],
            row["ap"],
            row["ap_sd"],
            fmt=_MARKERS[(seen[family] + family // len(COLOURS)) % len(_MARKERS)],
            color=COLOURS[family % len(COLOURS)],
            markersize=8,
            label=f"{row['model']} ({row['start']}, {row['epochs']} epochs)",
        )
        seen[family] += 1
    axes.set(xlabel="Network latency, ms", ylabel="AP", xlim=(0, None), ylim=(0, None))
    axes.set_title(setting, fontsize=9, loc="left")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", fontsize=9)
    return figure
