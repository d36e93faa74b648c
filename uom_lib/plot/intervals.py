"""Means over runs with their 95% Student intervals, drawn by seaborn."""

from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from uom_lib.book.runs import interval
from uom_lib.plot.style import COLOURS, CYCLE, subplots


def _student(runs: pd.Series) -> tuple[float, float]:
    """Seaborn's own interval is a random bootstrap, which is too narrow for a few runs."""
    return interval(runs.dropna())[1:]


def _colours(data: pd.DataFrame, hue: str | None) -> dict[str, Any]:
    """A role's own colour for each level of ``hue``, and for the rest colours not yet taken."""
    if hue is None:
        return {"color": CYCLE[0]}
    levels = data[hue].unique()
    own = {level: COLOURS[level] for level in levels if level in COLOURS}
    spare = [colour for colour in CYCLE if colour not in own.values()] or CYCLE
    others = [level for level in levels if level not in own]
    return {"palette": own | {level: spare[i % len(spare)] for i, level in enumerate(others)}}


def curves(
    data: pd.DataFrame, x: str, y: str, hue: str | None = None, ax: Any = None, **options: Any
) -> Axes:
    """A line through the mean of ``y`` at each ``x``, in a band that is its 95% interval.

    ``data`` has one row for each run, ``x`` and ``hue``. Options go to ``seaborn.lineplot``.

    Examples
    --------
    >>> errors = ul.book.tidy({"UOM": [[3, 1], [5, 2]]}, "method", "error", episode=[1, 2])
    >>> ul.plot.curves(errors, "episode", "error", "method").lines[0].get_ydata()
    array([4. , 1.5])
    """
    look = {"errorbar": _student, **_colours(data, hue)} | options
    return sns.lineplot(data, x=x, y=y, hue=hue, ax=ax or subplots()[1], **look)


def points(
    data: pd.DataFrame, x: str, y: str, hue: str | None = None, ax: Any = None, **options: Any
) -> Axes:
    """A dot at each category's mean, with whiskers that are its 95% interval.

    Either ``x`` or ``y`` holds the categories. Options go to ``seaborn.pointplot``.

    Examples
    --------
    >>> errors = ul.book.tidy({"UOM": [1, 2], "LOEM": [3, 5]}, "method", "error")
    >>> ul.plot.points(errors, "method", "error").lines[0].get_ydata()
    array([1.5, 4. ])
    """
    apart = hue not in (None, x, y) and data[hue].nunique() > 1
    look = {"errorbar": _student, "linestyle": "none", "dodge": 0.4 * apart, **_colours(data, hue)}
    look |= {"markersize": 4, "err_kws": {"linewidth": 1.5}} | options
    return sns.pointplot(data, x=x, y=y, hue=hue, ax=ax or subplots()[1], **look)
