"""Statistics of each graph's runtimes."""

import numpy as np

from graphlake.arrays import Ints
from graphlake.lake.columns import numbers
from graphlake.lake.stage import Job, Stage
from graphlake.stages.shard_graphs import ShardGraphs, configs_table
from graphlake.tables.ingest import GRAPHS, LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.tables.statistics import RUNTIME_STATS


def _execute(job: Job) -> None:
    table = configs_table(job.collection)
    columns = ["graph_id", "config_id", "config_group", "runtime_ns", *["normalizer_ns"] * (table is TILE_CONFIGS)]
    configs = job.inputs.read(table, columns)
    runtimes = configs["runtime_ns"].fill_null(0).to_numpy()
    normalizers = numbers(configs, "normalizer_ns") if table is TILE_CONFIGS else np.ones_like(runtimes)
    is_first = numbers(configs, "config_id") == numbers(configs, "config_group")
    records = (
        {"graph_id": graph_id, "num_configs": rows.stop - rows.start, "num_distinct": np.count_nonzero(is_first[rows])}
        | _summary(runtimes[rows], normalizers[rows])
        for graph_id, rows in ShardGraphs(job.inputs).slices(configs)
    )
    job.output.write(RUNTIME_STATS, RUNTIME_STATS.from_records(records))


def _summary(runtimes: Ints, normalizers: Ints) -> dict[str, object]:
    measured = np.sort(runtimes[runtimes > 0])
    if not (count := len(measured)):
        return {"num_measured": 0}
    is_comparable = (runtimes > 0) & (normalizers > 0)
    relative = runtimes[is_comparable] / normalizers[is_comparable]
    return {
        "num_measured": count,
        "min_ns": measured[0],
        "median_ns": measured[(count - 1) // 2] / 2 + measured[count // 2] / 2,
        "max_ns": measured[-1],
        "mean_ns": measured.mean(),
        "std_ns": measured.std(),
        "spread": relative.max() / relative.min() if len(relative) else None,
    }


RUNTIMES = Stage(
    name="runtimes", version=1, reads=(GRAPHS, TILE_CONFIGS, LAYOUT_CONFIGS), writes=(RUNTIME_STATS,), execute=_execute
)
