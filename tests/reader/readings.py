"""What the reader's tests compare it with."""

import numpy as np

from graphlake import Lake
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, save

LAYOUT, TILE = "layout-xla-default", "tile-xla"
RANDOM = "layout-xla-random"
BOTH, FOLDED = [LAYOUT, RANDOM], ["train", "valid"]


def path_of(source, collection, split, graph_id):
    return source.joinpath("npz", *collection.split("-"), split, f"{graph_id}.npz")


def arrays_of(source, data, graph):
    with np.load(path_of(source, data.collection, data.split, graph.graph_id)) as arrays:
        return dict(arrays)


def config_features(arrays):
    return arrays["config_feat" if "config_feat" in arrays else "node_config_feat"]


def lake_of(folder, files):
    """From {(collection, split, graph id): arrays}. Called again, it adds to the lake."""
    for key, arrays in files.items():
        save(path_of(folder / "source", *key), arrays)
    build(folder / "source", folder / "lake")
    return Lake(folder / "lake")


def uneven_files():
    """Train graphs with few and many configs, without runtimes, and without slots, as `lake_of` takes them."""
    no_slots = layout_graph(9) | {"node_config_ids": np.empty(0, int), "node_config_feat": np.empty((60, 0, 18), "f")}
    files = {(LAYOUT, "train", "no_slots"): no_slots}
    for collection, make in ((LAYOUT, layout_graph), (TILE, tile_graph)):
        files |= {(collection, "train", str(count)): make(count, count) for count in (1, 5, 40, 60)}
        files[collection, "train", "blind"] = make(0, labelled=False)
    return files


def full_ids(data):
    return [(graph.collection, graph.split, graph.graph_id) for graph in data]


def everything(graph):
    batch = graph.configs(graph.config_ids)
    arrays = (
        graph.node_feat,
        graph.node_opcode,
        graph.edge_index,
        graph.node_config_ids,
        batch.features,
        batch.runtime_ns,
    )
    return [array.tolist() for array in arrays]


def stacked(data):
    """All node rows, and all config rows, duplicates included."""
    configs = [graph.configs(range(graph.num_configs)).features for graph in data]
    width = len(data.config_feature_names)
    return np.concatenate([graph.node_feat for graph in data]), np.concatenate([c.reshape(-1, width) for c in configs])


def logs(values):
    return np.sign(values) * np.log1p(np.abs(values))


def normalized(values, train, method):
    values, train = values.astype(np.float64), train.astype(np.float64)
    if method == "log":
        values, train = logs(values), logs(train)
    center, spread = (train.min(0), np.ptp(train, axis=0)) if method == "minmax" else (train.mean(0), train.std(0))
    return np.divide(values - center, spread, out=np.zeros_like(values), where=np.ptp(train, axis=0) > 0)
