"""Making pages and looking into them, without Plotly."""

from graphlake.lake.snapshots import lake_to_read
from graphlake.lake.state import LakeState
from graphlake.reader.lookup import GraphIndex
from graphlake.report.graph_page import graph_page, page_question
from graphlake.report.lake_page import lake_page
from tests.lakes import STAGES

HOSTILE = "<img src=x onerror=alert(1)>$x$ \"é' &amp; 图<!--"
MARKUP = f"</script></svg>{HOSTILE}"
"""A file's name cannot hold a slash, but an instruction's can."""


def page_of(lake, graph_id=None, collection=None, split=None):
    snapshot = LakeState.of_one_moment(lake_to_read(lake))
    if graph_id:
        return graph_page(GraphIndex.of(snapshot, page_question(STAGES)).find(graph_id, collection, split))
    return lake_page(snapshot, STAGES)


def titled(parts, title):
    [part] = (part for part in parts if part.title == title)
    return part


def titles(parts):
    return [part.title for part in parts]


def records(sheet):
    return [dict(zip(sheet.units, row, strict=True)) for row in sheet.rows]


def bars(chart):
    return dict(zip(chart.figure["layout"]["yaxis"]["ticktext"], chart.figure["data"][0]["x"], strict=True))
