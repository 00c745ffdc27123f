"""Every asset."""

import dagster as dg

from graphlake.assets import ingest, pruning, statistics

SOURCE_ASSETS: list[dg.AssetSpec] = [
    ingest.tpugraphs_files,
]

TABLE_ASSETS: list[dg.AssetsDefinition] = [
    ingest.ingested_graphs,
    ingest.rejections,
    pruning.pruned_graphs,
    statistics.statistics,
    statistics.runtimes,
]
