"""Made-up graphs in the dataset's format, for the demo and for tests. They say nothing about real TPUs."""

import itertools
from pathlib import Path

import numpy as np

from graphlake.hlo.collections import DATASET_COLLECTIONS, TPU_COLLECTIONS
from graphlake.hlo.names import NODE_FEATURES, OPCODES
from graphlake.util.arrays import Array

Arrays = dict[str, Array]

_FEATURE = {name: position for position, name in enumerate(NODE_FEATURES)}
_CONFIGURABLE = ("convolution", "dot", "reshape")
_UNARY = ("tanh", "negate", "exponential", "reshape", "copy", "bitcast")
_BINARY = ("add", "multiply", "maximum", "convolution", "dot")
_LAYOUTS = np.array([[*axes, -1, -1, -1] for axes in itertools.permutations(range(3))], np.float32)
_MODELS = {"train": ("alder", "birch", "cedar", "elm", "fir", "hazel"), "valid": ("larch", "maple"), "test": ("oak",)}


class _Program:
    """HLO instructions, computation after computation."""

    def __init__(self, rng: np.random.Generator, batch: int) -> None:
        self.rng, self.batch = rng, batch
        self.ops: list[str] = []
        self.features: list[Array] = []
        self.edges: list[tuple[int, int]] = []
        self.starts: list[int] = []

    def add(self, op: str, *inputs: int, is_root: bool = False) -> int:
        row = np.zeros(len(NODE_FEATURES), np.float32)
        row[_FEATURE["is_root"]] = is_root
        element = {"tuple": "tuple", "outfeed": "token"}.get(op) or self.rng.choice(["f32", "bf16"])
        row[_FEATURE[f"shape_element_type_is_{element}"]] = 1
        if op == "tuple":
            row[_FEATURE["shape_tuple_shapes_size"]] = len(inputs)
        shape = [] if op in ("tuple", "outfeed") else [self.batch, *2 ** self.rng.integers(4, 8, 2)]
        first_axis, first_layout = _FEATURE["shape_dimensions_0"], _FEATURE["layout_minor_to_major_0"]
        row[first_axis : first_axis + len(shape)] = shape
        row[first_layout : first_layout + len(shape)] = range(len(shape) - 1, -1, -1)
        row[[_FEATURE["shape_dimensions_sum"], _FEATURE["shape_dimensions_product"]]] = sum(shape), np.prod(shape)
        if op == "parameter":
            row[_FEATURE["parameter_number"]] = len(self.ops) - self.starts[-1]
        self.edges += [(len(self.ops), producer) for producer in dict.fromkeys(inputs)]
        self.ops.append(op)
        self.features.append(row)
        return len(self.ops) - 1

    def computation(self, length: int, callees: list[int], *, with_dead_code: bool) -> int:
        """Returns its root."""
        self.starts.append(len(self.ops))
        values = [self.add("parameter") for _ in range(2)]
        if with_dead_code:
            self.add("parameter")
            self.add("negate", self.add("copy", values[0]))
        values.append(self.add("dot", *values))
        for _ in range(length):
            op = str(self.rng.choice(_UNARY + _BINARY))
            values.append(self.add(op, values[-1], *[int(self.rng.choice(values))] * (op in _BINARY)))
        for callee in callees:
            values.append(self.add(str(self.rng.choice(["call", "while", "fusion"])), values[-1], callee))
        if with_dead_code and self.rng.random() < 0.3:
            self.add("outfeed", values[-1])
        return self.add("tuple", *values[-2:], is_root=True)

    def arrays(self) -> Arrays:
        return {
            "node_feat": np.stack(self.features),
            "node_opcode": np.array([OPCODES.index(op) for op in self.ops], np.uint8),
            "edge_index": np.array(self.edges, np.int64),
        }


def _program(seed: int, batch: int, length: int) -> _Program:
    """The seed decides the structure, so programs that differ in batch size share it."""
    program = _Program(np.random.default_rng(seed), batch)
    callees = [program.computation(length // 4, [], with_dead_code=False) for _ in range(program.rng.integers(1, 3))]
    program.computation(length, callees, with_dead_code=True)
    return program


def _with_duplicates(rng: np.random.Generator, configs: Array) -> Array:
    repeats = rng.random(len(configs)) < 0.15
    configs[repeats] = configs[rng.integers(len(configs), size=repeats.sum())]
    return configs


def _runtimes(rng: np.random.Generator, nanoseconds: Array, *, labelled: bool) -> Array:
    noisy: Array = (nanoseconds * rng.normal(1, 0.003, len(nanoseconds))).astype(np.int64) * labelled
    return noisy


def layout_graph(
    seed: int, num_configs: int = 60, *, batch: int = 8, labelled: bool = True, configs_seed: int = 0
) -> Arrays:
    """An op is slower the earlier the axis that its output has as minor, and a convolution feels it most."""
    program, rng = _program(seed, batch, 20 + seed % 17), np.random.default_rng([seed, batch, configs_seed])
    ids = np.array([node for node, op in enumerate(program.ops) if op in _CONFIGURABLE], np.int64)
    layouts = _LAYOUTS[rng.integers(len(_LAYOUTS), size=(num_configs, len(ids), 2))]
    configs = np.full((num_configs, len(ids), 18), -1, np.float32)
    configs[:, :, :12] = layouts.reshape(num_configs, len(ids), 12)
    configs = _with_duplicates(rng, configs)
    weights = np.array([3 - _CONFIGURABLE.index(program.ops[node]) for node in ids])
    cost = ((2 - configs[:, :, 0]) + 0.5 * (configs[:, :, 6] != 2)) @ weights
    return program.arrays() | {
        "node_config_feat": configs,
        "node_config_ids": ids,
        "config_runtime": _runtimes(rng, 1e6 * batch * (10 + cost), labelled=labelled),
        "node_splits": np.array([[*program.starts, len(program.ops)]], np.int64),
    }


def tile_graph(
    seed: int, num_configs: int = 60, *, batch: int = 8, labelled: bool = True, configs_seed: int = 0
) -> Arrays:
    """Larger output tiles are faster, until they no longer fit."""
    program, rng = _program(seed, batch, 4 + seed % 7), np.random.default_rng([seed, batch, configs_seed])
    bounds = np.zeros((num_configs, 3, 8), np.float32)
    bounds[:, 1:, :3] = 2 ** rng.integers(0, 6, size=(num_configs, 2, 3))
    bounds[:, :, 6], bounds[:, :, 7] = bounds[:, :, :3].sum(axis=2), bounds[:, :, :3].prod(axis=2)
    bounds = _with_duplicates(rng, bounds)
    cost = 1e4 * batch * (4 + np.abs(np.log2(bounds[:, 1, 7]) - 11) + 0.2 * np.log2(bounds[:, 2, 7]))
    return program.arrays() | {
        "config_feat": bounds.reshape(num_configs, 24),
        "config_runtime": _runtimes(rng, cost, labelled=labelled),
        "config_runtime_normalizers": np.full(num_configs, int(cost[0]) if labelled else 1, np.int64),
    }


def write_sample(folder: Path, seed: int = 0) -> None:
    """All five collections in the dataset's tree. As there, default and random share their graphs."""
    models = [(split, model) for split, names in _MODELS.items() for model in names]
    for number, collection in enumerate(DATASET_COLLECTIONS):
        make = tile_graph if TPU_COLLECTIONS[collection] == "tile" else layout_graph
        for position, (split, model) in enumerate(models):
            structure = 1000 * seed + position + 100 * ("nlp" in collection)
            for batch in (8, 32) if position < 2 else (16,):
                path = folder.joinpath("npz", *collection.split("-"), split, f"{model}_batch_{batch}.npz")
                path.parent.mkdir(parents=True, exist_ok=True)
                arrays = make(structure, 120, batch=batch, labelled=split != "test", configs_seed=number)
                np.savez_compressed(path, allow_pickle=False, **arrays)
