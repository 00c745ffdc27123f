"""Plotly's figures, as the plain data that its script draws."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from graphlake.util.arrays import Array
from graphlake.util.histogram import signed_log1p
from graphlake.util.text import printable

Figure = dict[str, Any]

_BLUE, _ORANGE, _GREEN, _GREY = "#3b6fd4", "#e08a1e", "#1d9a78", "#8994a0"
_SPLIT_COLOURS = {"train": _BLUE, "valid": _ORANGE, "test": _GREEN}
_TOP_RIGHT: Figure = {"xref": "paper", "x": 1, "xanchor": "right", "yref": "paper", "y": 1, "yanchor": "bottom"}
_ROW, _LONGEST_LABEL = 22, 26


def bars(values: Mapping[str, int]) -> Figure:
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": list(values.values()),
        "text": [f"{value:,}" for value in values.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": [f"{_plain(label)}: {value:,}" for label, value in values.items()],
        "hoverinfo": "text",
        "marker": {"color": _BLUE},
    }
    layout = {
        "height": 8 + _ROW * len(values),
        "margin": {"l": 4, "r": 8 + 7 * len(f"{max(values.values()):,}"), "t": 4, "b": 4},
        "xaxis": {"visible": False},
        "yaxis": _rows_named(list(values)),
    }
    return {"data": [trace], "layout": layout}


def boxes(features: Sequence[str], stats: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Figure:
    """`stats` has the rows of `feature_stats`, by split and feature. The axis is logarithmic on both sides of 0."""
    parts = {"lowerfence": "p01", "q1": "p25", "median": "p50", "q3": "p75", "upperfence": "p99"}
    traces, keys = [], []
    for place, (split, of_split) in enumerate(stats.items()):
        rows, colour = [of_split[feature] for feature in features], _SPLIT_COLOURS.get(split, _GREY)
        y = [row + (place - (len(stats) - 1) / 2) * 0.26 for row in range(len(rows))]
        keys.append(f'<span style="color:{colour}">◆</span> {split}')
        box = {"type": "box", "orientation": "h", "width": 0.2, "line": {"color": colour, "width": 1.2}}
        quantiles = {part: _signed_log([row[column] for row in rows]) for part, column in parts.items()}
        means = {
            "mode": "markers",
            "x": [row["log_mean"] for row in rows],
            "marker": {"color": colour, "symbol": "diamond", "size": 7},
            "hovertext": [
                f"{feature} ({split})<br>mean {row['mean']:.4g}, median {row['p50']:.4g}<br>"
                f"from {row['min']:.4g} to {row['max']:.4g}"
                for feature, row in zip(features, rows, strict=True)
            ],
            "hoverinfo": "text",
        }
        traces += [box | quantiles | {"y": y, "hoverinfo": "skip"}, means | {"y": y}]
    farthest = max(abs(rows[f][end]) for rows in stats.values() for f in features for end in ("p01", "p99"))
    step = max(1, int(np.ceil(np.log10(1 + farthest) / 4)))
    powers = {10.0**power: f"10<sup>{power}</sup>" for power in range(step, 40, step)}
    ticks = {0.0: "0"} | ({1.0: "1"} if step == 1 else {}) | powers
    ticks |= {-value: f"−{text}" for value, text in ticks.items() if value}
    layout = {
        "height": 80 + 13 * (len(stats) + 1) * len(features),
        # Plotly's own legend must fit above the plot, which on a phone is too narrow.
        "annotations": [{"text": "   ".join(keys), "showarrow": False} | _TOP_RIGHT],
        "xaxis": _axis("Value") | {"tickvals": _signed_log(list(ticks)), "ticktext": list(ticks.values())},
        "yaxis": _rows_named(features),
    }
    return {"data": traces, "layout": layout}


def curve(x: Array, y: Array, x_title: str, y_title: str, y_unit: str, *, is_level: bool = False) -> Figure:
    """`y_unit` takes SI prefixes. A level is filled from 0, holds until the next `x`, and has its peak marked."""
    trace = {"mode": "lines+markers" if len(x) < 40 else "lines", "x": x.tolist(), "y": y.tolist()}
    style: Figure = {"line": {"color": _BLUE, "width": 1.5}, "hoverinfo": "x+y"}
    prefixed = {"tickformat": "~s", "hoverformat": ".4~s", "ticksuffix": y_unit} if y_unit else {}
    layout = {"height": 280, "hovermode": "x", "xaxis": _axis(x_title), "yaxis": _axis(y_title) | prefixed}
    if is_level:
        style |= {"mode": "lines", "fill": "tozeroy", "line": style["line"] | {"shape": "hv"}}
        layout["annotations"] = [{"x": x[y.argmax()].item(), "y": y.max().item(), "text": "peak", "ax": 0, "ay": -18}]
    return {"data": [trace | style], "layout": layout}


def changes(rows: Mapping[str, Sequence[tuple[str, float]]], x_title: str) -> Figure:
    """Each row has dots, with a description and a change as a fraction."""
    dots = [(row, text, change) for row, of_row in enumerate(rows.values()) for text, change in of_row]
    trace = {
        "mode": "markers",
        "x": [change for _, _, change in dots],
        "y": [row for row, _, _ in dots],
        "marker": {"color": [_GREEN if change < 0 else _ORANGE for _, _, change in dots], "size": 9, "opacity": 0.8},
        "hovertext": [f"{_plain(text)}<br>{change:+.2%}" for _, text, change in dots],
        "hoverinfo": "text",
    }
    layout = {
        "height": 80 + _ROW * max(len(rows), 3),
        "xaxis": _axis(x_title) | {"tickformat": "+~%", "nticks": 4, "zeroline": True, "zerolinecolor": _GREY},
        "yaxis": _rows_named(list(rows)),
    }
    return {"data": [trace], "layout": layout}


def _axis(title: str) -> Figure:
    heading = {"text": title, "standoff": 8, "font": {"size": 12}}
    ticks = {"tickangle": 0, "ticklabelstandoff": 4}
    return {"title": heading, "automargin": True, "zeroline": False, "fixedrange": True} | ticks


def _rows_named(labels: Sequence[str]) -> Figure:
    """Rows go by number, or Plotly would take some labels for dates, and merge those that are cut alike."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": [_plain(_shortened(label)) for label in labels],
        "range": [len(labels) - 0.5, -0.5],
        "ticklabelstandoff": 6,
        "automargin": True,
        "fixedrange": True,
        "showgrid": False,
        "zeroline": False,
    }


def _shortened(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def _plain(text: str) -> str:
    """Plotly reads tags and entities in its labels."""
    return escape(printable(text), quote=False)


def _signed_log(values: Sequence[float]) -> list[float]:
    logs: list[float] = signed_log1p(np.array(values)).round(4).tolist()
    return logs
