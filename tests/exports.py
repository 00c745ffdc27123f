"""Comparing the lake's rows of a PyTorch or ONNX program with its framework's answers."""

import json
import random
import re

import polars as pl

from tests.lakes import graphlake, table

_KINDS = {"float": "f", "bfloat": "bf", "int": "s", "uint": "u"}


def answer(command, *arguments):
    result = graphlake(command, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(path):
    """What `graphlake cost` says of a file that it cannot read."""
    result = graphlake("cost", path)
    assert (result.exit_code, str(path) in result.stderr) == (1, True), result.output
    return " ".join(result.stderr.split())


def rows_of(lake, name, graph_id):
    return table(lake, name).filter(graph_id=graph_id)


def nodes_of(lake, graph_id):
    """A program's instructions, each with its reason for removal, its FLOPs and its tensors' shapes."""
    shape = pl.format("{}[{}]", "dtype", pl.col("dims").cast(pl.List(pl.String)).list.join(","))
    shapes = (
        rows_of(lake, "tensors", graph_id).filter(pl.col("dtype") != "scalar").group_by("node_id").agg(shapes=shape)
    )
    nodes = rows_of(lake, "instructions", graph_id).join(shapes, "node_id", "left")
    nodes = nodes.join(rows_of(lake, "removed_nodes", graph_id)["node_id", "reason"], "node_id", "left")
    nodes = nodes.join(rows_of(lake, "costs", graph_id)["node_id", "flops"], "node_id", "left")
    return nodes.with_columns(pl.col("shapes").fill_null([])).sort("node_id")


def short_shapes(shapes):
    """The reference's `float32[2,3]` is the lake's `f32[2,3]`. It has null for an output that is left out."""
    shortened = (re.sub(r"^(b?float|u?int)", lambda kind: _KINDS[kind[0]], each) for each in shapes if each)
    return [each.replace("bool", "pred") for each in shortened]


def damaged(content, seed):
    """The bytes cut short, or with a few changed, dropped or repeated."""
    rng, changed = random.Random(seed), bytearray(content)
    if seed % 8 == 0:
        return content[: rng.randrange(len(content))]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(changed))
        flipped, small = changed[at] ^ 1 << rng.randrange(8), rng.randrange(4)
        changed[at : at + 1] = rng.choices([[flipped], [small], [255], [], changed[at : at + 9]], [6, 6, 2, 1, 1])[0]
    return bytes(changed)
