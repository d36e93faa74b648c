"""The plot of ``uom sweep``."""

import math
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uom_lib.book.cards import SHADES
from uom_lib.plot.style import CYCLE, subplots, use_style


def _draw_measurements(ax: Axes, rows: pd.DataFrame, values: list[str]) -> None:
    """Labels such as ``method@x`` share their method's colour, and later ones are darker."""
    methods = rows.groupby(rows.label.str.split("@").str[0], sort=False)
    for k, (_, measured) in enumerate(methods):
        labels, shift = measured.label.unique(), 0.3 * ((k + 0.5) / len(methods) - 0.5)
        for label, alpha in zip(labels, np.linspace(1, 0.25, len(labels))[::-1], strict=True):
            line = measured[measured.label == label]
            x, colour = line.value.map(values.index) + shift, CYCLE[k % len(CYCLE)]
            (drawn,) = ax.plot(x, line["mean"], "o-", ms=4, color=colour, alpha=alpha)
            ax.vlines(x, line.low, line.high, color=colour, alpha=alpha)
        drawn.set_label(f"{labels[0]} (pale) to {label}" if len(labels) > 1 else label)
    if len(methods) <= len(CYCLE) and any(rows.label):
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)


def _write_verdicts(ax: Axes, rows: pd.DataFrame, values: list[str]) -> None:
    verdicts = rows.groupby("value").verdict.first().reindex(values, fill_value="not tested")
    ticks = [f"{value:.14}\n{textwrap.fill(word, 12)}" for value, word in verdicts.items()]
    ax.set_xticks(range(len(values)), ticks, fontsize=9)
    for tick, word in zip(ax.get_xticklabels(), verdicts, strict=True):
        tick.set_bbox({"facecolor": SHADES.get(word, "none"), "linewidth": 0, "pad": 1.5})


def sweep(table: pd.DataFrame, name: str) -> Figure:
    """A panel for each claim: its measurements, with 95% intervals, above each value's verdict."""
    use_style()
    values, claims = list(table.value.unique()), table.groupby("claim", sort=False)
    n_columns = min(len(claims), 2)
    n_rows, width = math.ceil(len(claims) / n_columns), n_columns * (3.5 + 0.95 * len(values))
    with plt.rc_context({"text.parse_math": False}):
        fig, axes = subplots(n_rows, n_columns, height=2.9 * n_rows, width=width, squeeze=False)
        for ax, (claim, rows) in zip(axes.flat, claims, strict=False):
            _draw_measurements(ax, rows, values)
            _write_verdicts(ax, rows, values)
            ax.set(title=claim, xlabel=name, ylabel="measured", xlim=(-0.5, len(values) - 0.5))
    for ax in axes.flat[len(claims) :]:
        ax.remove()
    return fig
