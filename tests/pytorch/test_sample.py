"""The demo's archive, in a user's table and in the commands."""

import pyarrow as pa

from graphlake import Column, graph_table
from graphlake.pytorch.synthetic import write_sample
from graphlake.registry import load_registry
from tests.exports import answer
from tests.lakes import build, graphlake, table


def test_a_users_table_gets_the_instructions(tmp_path):
    @graph_table(columns=[Column("names", pa.string(), "The kept nodes.")], reads=["instructions"])
    def kept(graph, instructions):
        """The names of each program's kept nodes."""
        return {"names": " ".join(graph.instructions["name"])}

    write_sample(tmp_path / "in")
    build(tmp_path / "in", tmp_path / "lake", stages=(stages := load_registry([kept])))
    names = table(tmp_path / "lake", "kept", stages)["names"].item()
    assert names == "p_first_weight p_last_weight images linear relu linear_2"


def test_diff_names_the_module_that_grew(tmp_path):
    write_sample(tmp_path / "old", hidden=64)
    write_sample(tmp_path / "new", hidden=128)
    changes = answer("diff", tmp_path / "old/mlp.pt2", tmp_path / "new/mlp.pt2", "--by", "module")
    flops = {each["label"]: each["flops"] for each in changes["totals"]}
    assert flops["first"] == {"old": 2 * 128 * 784 * 64, "new": 2 * 128 * 784 * 128}


def test_explain_takes_a_weights_name_in_the_module(tmp_path):
    write_sample(tmp_path)
    result = graphlake("explain", tmp_path / "mlp.pt2", "spare.weight")
    assert "p_spare_weight (input) was removed as an unused input" in result.stdout
