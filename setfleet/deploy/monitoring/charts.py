"""A report's drawings, as SVG. Every run ends with one, and a plotting library would add seconds to that."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from setfleet.core.arrays import Array

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 440, 230, 48, 38, 12
_MOST_POINTS = 400
_COLOURS = ("#2f7de1", "#e07b1a", "#1fa37a", "#cc5fa0", "#8a6fdf", "#b39b00", "#3fb5d6", "#d9484f")
_DASHES = ("none", "7 3", "2 3")  # once the colours run out
_Scale = Callable[[Array], Array]


def tag(name: str, *children: Element | str, **attributes: object) -> Element:
    """Text stays text. In an attribute's name, write `_` for `-`, and `class_` for `class`."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    node = Element(
        name,
        {key: f"{value:.5g}" if isinstance(value, float) else str(value) for key, value in named.items()},
    )
    for child in children:
        if not isinstance(child, str):
            node.append(child)
        elif len(node):
            node[-1].tail = (node[-1].tail or "") + child
        else:
            node.text = (node.text or "") + child
    return node


def _points(xs: Iterable[float], ys: Iterable[float]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


def _ticks(top: float) -> Array:
    """From 0 to just past `top`, in round steps."""
    rough = (top or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
    return np.asarray(step * np.arange(math.ceil((top or 1) / step - 1e-9) + 1))


def _frame(x_top: float, y_top: float, x_label: str, share: bool) -> tuple[_Scale, _Scale, list[Element]]:
    """Where values go across and up, and the axes themselves."""
    x_ticks, y_ticks = _ticks(x_top), _ticks(y_top)

    def across(values: Array) -> Array:
        return np.asarray(_LEFT + values / x_ticks[-1] * (_WIDTH - _LEFT - 2 * _MARGIN))

    def up(values: Array) -> Array:
        return np.asarray(_HEIGHT - _BOTTOM - values / y_ticks[-1] * (_HEIGHT - _BOTTOM - _MARGIN))

    parts = [tag("text", x_label, x=(_WIDTH + _LEFT) // 2, y=_HEIGHT - 4, text_anchor="middle")]
    for value, place in zip(y_ticks, up(y_ticks), strict=True):
        label = f"{value:.0%}" if share else f"{value:.4g}"
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - 2 * _MARGIN, y1=place, y2=place, class_="grid"))
        parts.append(tag("text", label, x=_LEFT - 6, y=place + 4, text_anchor="end"))
    for value, place in zip(x_ticks, across(x_ticks), strict=True):
        parts.append(tag("text", f"{value:,.10g}", x=place, y=_HEIGHT - _BOTTOM + 16, text_anchor="middle"))
    return across, up, parts


def line_chart(x: Array, y: Array, x_label: str, share: bool = False, band: Sequence[Array] = ()) -> Element:
    """A `band` is each point's interval. Without one, many points are averaged into fewer."""
    known = np.isfinite(x) & np.isfinite(y)
    if not known.any():
        return tag("p", "Not measured in this run.", class_="empty")
    x = x[known]
    y = y[known]
    band = [edge[known] for edge in band]
    if len(x) > _MOST_POINTS:
        x, y, *band = (
            np.array([part.mean() for part in np.array_split(v, _MOST_POINTS)]) for v in (x, y, *band)
        )
    across, up, parts = _frame(float(x.max()), 1.0 if share else float(y.max()), x_label, share)
    if band:
        outline = _points(across(np.append(x, x[::-1])), up(np.append(band[0], band[1][::-1])))
        parts.append(tag("polygon", points=outline, class_="band"))
    parts.append(tag("polyline", points=_points(across(x), up(y)), class_="policy"))
    if len(x) <= 40 and (band or len(x) == 1):
        parts += [
            tag("circle", cx=a, cy=b, r=3, class_="policy dot") for a, b in zip(across(x), up(y), strict=True)
        ]
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")


class Series(NamedTuple):
    """Shares, with their intervals."""

    name: str
    x: Array
    y: Array
    low: Array
    high: Array


def _look(number: int) -> dict[str, str]:
    dashes, colour = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[colour], "stroke_dasharray": _DASHES[dashes % len(_DASHES)]}


def series_chart(series: Sequence[Series], x_label: str) -> Element:
    """With a legend. A series' look follows from its place in the list, even if it is empty."""
    shown = [(one, _look(number)) for number, one in enumerate(series) if len(one.x)]
    if not shown:
        return tag("p", "No range is shared by the finished seeds of any line.", class_="empty")
    across, up, parts = _frame(max(float(one.x.max()) for one, _ in shown), 1.0, x_label, share=True)
    lines, legend = [], []
    for (name, x, y, low, high), look in shown:
        outline = _points(across(np.append(x, x[::-1])), up(np.append(low, high[::-1])))
        parts.append(tag("polygon", points=outline, fill=look["color"], opacity=0.12))
        end = tag("circle", cx=across(x)[-1], cy=up(y)[-1], r=3, class_="dot")
        lines.append(
            tag("g", tag("title", name), tag("polyline", points=_points(across(x), up(y))), end, **look)
        )
        key = tag("svg", tag("polyline", points="0,4 24,4", **look), width=24, height=8)
        legend.append(tag("span", key, name))
    drawing = tag("svg", *parts, *lines, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    return tag("div", drawing, tag("div", *legend, class_="legend"))


def interval_chart(series: Sequence[Series]) -> Element:
    """A row for each series, with its last share and that one's interval."""
    row, left, width = 34, 2 * _MARGIN, _WIDTH - 4 * _MARGIN
    bottom = row * len(series)
    parts = []
    for value in _ticks(1.0):
        place = left + value * width
        parts.append(tag("line", x1=place, x2=place, y1=0, y2=bottom, class_="grid"))
        parts.append(tag("text", f"{value:.0%}", x=place, y=bottom + 14, text_anchor="middle"))
    for number, one in enumerate(series):
        level = number * row + 23
        name = one.name[:60] + ("" if len(one.y) else ": no result")
        parts.append(tag("text", name, tag("title", one.name), x=left + 4, y=level - 9))
        if len(one.y):
            middle, low, high = (left + float(values[-1]) * width for values in (one.y, one.low, one.high))
            bar = tag("polyline", points=_points([low, high], [level] * 2))
            parts.append(
                tag("g", bar, tag("circle", cx=middle, cy=level, r=4, class_="dot"), **_look(number))
            )
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {bottom + 20}", role="img")


def timeline(robots: dict[str, Array], columns: int = 300) -> Element:
    """A row for each robot, from whether each of its steps was taught."""
    longest = max(map(len, robots.values()))
    left = 130
    row = 16 if len(robots) < 20 else 11
    width = 750
    steps = math.ceil(longest / columns)  # in a column
    scale, parts = width / longest, []
    for number, (name, taught) in enumerate(robots.items()):
        top = number * row
        starts = np.arange(0, len(taught), steps)
        parts.append(tag("text", name[:20], x=left - 6, y=top + row - 4, text_anchor="end"))
        parts.append(tag("rect", x=left, y=top, width=len(taught) * scale, height=row - 2, class_="driven"))
        levels = np.ceil(4 * np.add.reduceat(taught, starts, dtype=int) / np.diff([*starts, len(taught)])) / 4
        changes = [0, *(np.flatnonzero(np.diff(levels)) + 1), len(levels)]
        for first, stop in (pair for pair in pairwise(changes) if levels[pair[0]]):
            span = (min(stop * steps, len(taught)) - first * steps) * scale
            place = {"x": left + first * steps * scale, "y": top, "width": span, "height": row - 2}
            parts.append(tag("rect", **place, opacity=levels[first], class_="taught"))
    bottom = len(robots) * row + 14
    for value in (value for value in _ticks(longest) if value <= longest):
        parts.append(tag("text", f"{value:,.10g}", x=left + value * scale, y=bottom, text_anchor="middle"))
    parts.append(tag("text", "the robot's steps", x=left + width // 2, y=bottom + 16, text_anchor="middle"))
    return tag("svg", *parts, viewBox=f"0 0 {left + width + 30} {bottom + 22}", role="img")


class Correction(NamedTuple):
    """In two normalised dimensions of the action."""

    taught: Array  # (steps, 2)
    proposed: Array  # (steps, 2); NaN where there was no plan
    radii: Array  # (steps,)
    samples: Array  # (count, steps, 2)


def correction_picture(correction: Correction, size: int = 280) -> Element:
    taught, proposed, radii, samples = correction
    proposed = proposed[np.isfinite(proposed).all(axis=1)]
    margin = np.median(radii)  # a gripper's correction gives a huge set, which may run over the edge
    everything = np.vstack([taught - margin, taught + margin, proposed, *samples])
    middle = (everything.min(axis=0) + everything.max(axis=0)) / 2
    scale = 0.88 * size / max(float(np.ptp(everything, axis=0).max()), 1e-6)

    def placed(points: Array) -> Array:
        return np.asarray(size / 2 + (points - middle) * [scale, -scale], float)

    parts = [
        tag("circle", cx=x, cy=y, r=float(r * scale), class_="set")
        for (x, y), r in zip(placed(taught), radii, strict=True)
    ]
    parts += [tag("polyline", points=_points(*placed(sample).T), class_="sample") for sample in samples]
    for points, kind in ((proposed, "policy"), (taught, "teacher")):
        parts.append(tag("polyline", points=_points(*placed(points).T), class_=kind))
        parts += [
            tag("circle", cx=x, cy=y, r=2 if n else 4.5, class_=f"{kind} dot")
            for n, (x, y) in enumerate(placed(points))
        ]
    return tag("svg", *parts, viewBox=f"0 0 {size} {size}", role="img")
