"""Bar charts for the UI, as SVG inside Markdown. A plotting library would take longer to import than a run takes."""

import base64
from collections.abc import Mapping
from xml.sax.saxutils import escape

import dagster as dg

from graphlake.util.text import printable

_ROW, _LETTER, _BARS = 22, 8, 300


def bar_chart(title: str, bars: Mapping[str, int]) -> dg.MarkdownMetadataValue:
    """Draw a horizontal bar for each label, in the given order."""
    longest, labels = max([1, *bars.values()]), max([190, *(_LETTER * len(label) + 16 for label in bars)])
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, value) in enumerate(bars.items()):
        top, width = 32 + row * _ROW, _BARS * value / longest
        shapes += [
            f'<text x="{labels - 8}" y="{top + 13}" text-anchor="end">{escape(printable(label))}</text>',
            f'<rect x="{labels}" y="{top}" width="{width:.1f}" height="{_ROW - 5}" rx="2" fill="#4f43dd"/>',
            f'<text x="{labels + width + 6:.1f}" y="{top + 13}">{value:,}</text>',
        ]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{labels + _BARS + 90}" height="{40 + len(bars) * _ROW}" '
        f'font-family="sans-serif" font-size="13">{"".join(shapes)}</svg>'
    )
    return dg.MetadataValue.md(f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})")
