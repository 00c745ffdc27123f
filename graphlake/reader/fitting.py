"""Fitting scales on any choice of graphs, a shard at a time, to the same bits as the table `normalizers`."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphlake.hlo.names import LAYOUT_FEATURES, TILE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, TILE_CONFIGS
from graphlake.reader.places import Place, by_shard
from graphlake.reader.scaling import FeatureScale, Method, scales_from
from graphlake.reader.shards import Recipe
from graphlake.util.arrays import Floats, mask_of
from graphlake.util.columns import matrix, numbers
from graphlake.util.histogram import Histograms, merged_in_groups
from graphlake.util.scratch import scratch_file
from graphlake.util.summaries import summarize

_ROWS_PER_BLOCK = 2048
_ENTRIES_PER_GROUP = 1 << 18


def fit_nodes(places: Sequence[Place], raw: Recipe, method: Method) -> tuple[FeatureScale, ...]:
    return _fit(_count_nodes(places, raw), raw.nodes.names, method)


def fit_configs(places: Sequence[Place], raw: Recipe, method: Method) -> tuple[FeatureScale, ...]:
    return _fit((_count_tiles if raw.kind == "tile" else _count_layouts)(places), raw.configs.names, method)


def _fit(counts: Iterable[Histograms], names: Sequence[str], method: Method) -> tuple[FeatureScale, ...]:
    """A feature with many values takes several passes, so the counts wait in a scratch file."""

    def read() -> Iterator[Histograms]:
        scratch.seek(0)
        while scratch.tell() < end:
            yield Histograms(np.load(scratch), np.load(scratch), np.load(scratch))

    with scratch_file() as scratch:
        for group in merged_in_groups(counts, _ENTRIES_PER_GROUP):
            for array in (group.features, group.values, group.counts):
                np.save(scratch, array)
        end = scratch.tell()
        scales = scales_from(method, summarize(read, len(names)))
    return tuple(
        FeatureScale(name, **{field: column[position].item() for field, column in scales.items()})
        for position, name in enumerate(names)
    )


def _count_nodes(places: Sequence[Place], raw: Recipe) -> Iterator[Histograms]:
    for shard, chosen in by_shard(places):
        structure = shard.read_structure(raw)
        sizes = np.diff(structure.node_offsets)
        is_chosen = mask_of(np.array([place.position for place in chosen]), len(sizes))
        yield from _count(structure.node_feat[np.repeat(is_chosen, sizes)])


def _count_layouts(places: Sequence[Place]) -> Iterator[Histograms]:
    """Each distinct layout says how many configs take it, so no config is read."""
    for shard, _ in by_shard(places):
        with shard.stored.open(LAYOUT_CHOICES) as reader:
            for rows in reader.batches(LAYOUT_CHOICES, [*LAYOUT_FEATURES, "num_configs"]):
                layouts = matrix(rows, LAYOUT_FEATURES).astype(np.float32)
                yield Histograms.of_weighted_matrix(layouts.T, numbers(rows, "num_configs"))


def _count_tiles(places: Sequence[Place]) -> Iterator[Histograms]:
    for shard, chosen in by_shard(places):
        is_chosen, start = np.zeros(shard.stored.files[TILE_CONFIGS.name].record.rows, bool), 0
        for place in chosen:
            is_chosen[place.config_rows] = True
        with shard.stored.open(TILE_CONFIGS) as reader:
            for rows in reader.batches(TILE_CONFIGS, TILE_FEATURES):
                if (wanted := is_chosen[start : (start := start + rows.num_rows)]).any():
                    yield Histograms.of_matrix(np.stack([numbers(rows, name)[wanted] for name in TILE_FEATURES]))


def _count(features: Floats) -> Iterator[Histograms]:
    for start in range(0, len(features), _ROWS_PER_BLOCK):
        yield Histograms.of_matrix(features[start : start + _ROWS_PER_BLOCK].T.copy())
