"""Every asset."""

import dagster as dg

from graphlake.assets import ingest, memory, nnet3, normalizers, pruning, quality, statistics

SOURCE_ASSETS: list[dg.AssetSpec] = [
    ingest.tpugraphs_files,
    nnet3.nnet3_files,
]

TABLE_ASSETS: list[dg.AssetsDefinition] = [
    ingest.ingested_graphs,
    ingest.rejections,
    pruning.pruned_graphs,
    nnet3.cindex_graphs,
    nnet3.pruned_cindex_graphs,
    memory.buffer_lifetimes,
    statistics.statistics,
    statistics.runtimes,
    normalizers.normalization,
    quality.quality,
    quality.cross_validation,
]
