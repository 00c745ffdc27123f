"""Statistics of each graph's runtimes."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphlake.engine.plots import histogram_of
from graphlake.engine.stage import carried, per_pool
from graphlake.hlo.costs import costs_of
from graphlake.hlo.tables import LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.ir.tables import GRAPHS
from graphlake.lake.schema import Column
from graphlake.reader.graph import Graph
from graphlake.tables.graph_table import graph_table

_COLUMNS = (
    Column("num_configs", pa.int32(), "The number of the graph's configs, duplicates included."),
    Column("num_distinct", pa.int32(), "The number of configs without duplicates."),
    Column("num_measured", pa.int32(), "The number of configs that have a runtime."),
    Column("min_ns", pa.int64(), "The shortest runtime.", nullable=True),
    Column("median_ns", pa.float64(), "The median runtime.", nullable=True),
    Column("max_ns", pa.int64(), "The longest runtime.", nullable=True),
    Column("mean_ns", pa.float64(), "The mean runtime.", nullable=True),
    Column("std_ns", pa.float64(), "The population standard deviation of the runtimes.", nullable=True),
    Column(
        "spread",
        pa.float64(),
        "The longest runtime ÷ the shortest. A tile config's runtime is first divided by its normalizer.",
        nullable=True,
    ),
)


def runtime_stats(graph: Graph) -> dict[str, object]:
    """One row for each graph, with statistics of its configs' runtimes. They are null if no config was measured."""
    measured = np.sort(graph.runtime_ns)
    measured = measured[np.searchsorted(measured, 1) :]
    row: dict[str, object] = {column.name: None for column in _COLUMNS} | {
        "num_configs": graph.num_configs,
        "num_distinct": np.count_nonzero(graph.config_group == graph.config_ids),
        "num_measured": len(measured),
    }
    if not (count := len(measured)):
        return row
    costs = costs_of(graph.runtime_ns, graph.normalizer_ns)
    known = costs if costs.all() else costs[costs > 0]
    return row | {
        "min_ns": measured[0],
        "median_ns": measured[(count - 1) // 2] / 2 + measured[count // 2] / 2,
        "max_ns": measured[-1],
        "mean_ns": (mean := measured.sum(dtype=np.float64) / count),
        "std_ns": math.sqrt(np.square(measured - mean).sum() / count),
        "spread": known.max() / known.min() if len(known) else None,
    }


RUNTIMES = replace(
    graph_table(columns=_COLUMNS, view="full")(runtime_stats),
    name="runtimes",
    group="statistics",
    plan=per_pool,
    reads=(GRAPHS, TILE_CONFIGS, LAYOUT_CONFIGS),
    also_reads=(),
)
RUNTIME_STATS = RUNTIMES.table
RUNTIMES = replace(
    RUNTIMES,
    carries=carried(RUNTIME_STATS, GRAPHS),
    plots=(histogram_of(RUNTIME_STATS, "spread", "runtime_spread", "Graphs by slowest ÷ fastest config"),),
)
