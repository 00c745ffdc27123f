"""`--dim`, and how every output says which sizes were assumed."""

from pathlib import Path

import pytest

from graphlake.pipelines.definitions import LakeResource
from tests.exports import answer
from tests.lakes import build, graphlake, table
from tests.onnx.models import saved

NET = "net (float[batch, length, 4] x, float[4, 5] w) => (y) { y = MatMul (x, w) }"


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(Path("models"), NET)


def said(*arguments, exit_code=0):
    result = graphlake(*arguments)
    assert result.exit_code == exit_code, result.output
    return " ".join(result.output.split())


def flops_after_run(*arguments):
    said("run", *arguments, "--lake", "lake", "--workers", 1)
    return table("lake", "graph_costs")["flops"].to_list()


@pytest.mark.parametrize("typed", ["batch", "batch=", "=3", "batch=-1", "batch=2,length=3", "batch=1e3"])
def test_what_is_no_name_and_size_is_refused(typed):
    assert "is not a name and a size" in said("cost", "net.onnx", "--dim", typed, exit_code=2)


@pytest.mark.integration
def test_every_answer_says_which_sizes_were_assumed(net):
    for command in (["cost", net], ["memory", net], ["explain", net, "y"], ["cost", "models"], ["diff", net, net]):
        text = said(*command, "--dim", "batch=3")
        assert ("batch=3" in text, "length=1" in text) == (True, True), text
    said("report", "--graph", net, "--dim", "batch=3")
    assert "assumed: length=1." in Path("report.html").read_text()
    assert answer("cost", net, "--dim", "batch = 3")["assumed_sizes"] == [
        {"name": "batch", "size": 3, "origin": "given"},
        {"name": "length", "size": 1, "origin": "default"},
    ]


@pytest.mark.integration
def test_a_mistyped_name_is_an_error(net):
    assert "These can be set: batch, length." in said("cost", net, "--dim", "bacth=3", exit_code=1)
    assert "changes nothing for bacth" in said("run", "models", "--lake", "lake", "--workers", 1, "--dim", "bacth=3")


@pytest.mark.integration
def test_a_lake_remembers_each_size_and_reads_its_models_again(net):
    assert flops_after_run("models") == [40]
    assert flops_after_run("--dim", "batch=3") == [120]
    assert flops_after_run("--dim", "length=2") == [240]
    assert build(None, "lake").executed == {}
    saved(Path("models"), NET.replace("5", "6"), "wider.onnx")
    assert flops_after_run() == [240, 288]
    assert said("verify", "--lake", "lake").endswith("compared 2 graphs with the source. No problems.")
    assert "holds the program with batch=3" in said(
        "cost", "models/net", "--lake", "lake", "--dim=batch=4", exit_code=1
    )
    said("report", "--lake", "lake")
    assert "batch=3, length=2" in Path("report.html").read_text()


@pytest.mark.integration
def test_a_model_whose_source_is_away_keeps_its_sizes_and_catches_up(net):
    flops_after_run("models", "--dim", "batch=3")
    net.rename("away")
    build(None, "lake", options={"dims": {"batch": 5}})
    assert answer("cost", "models/net", "--lake", "lake")["assumed_sizes"][0]["size"] == 3
    Path("away").rename(net)
    assert flops_after_run() == [200]


@pytest.mark.integration
def test_a_limit_is_not_checked_against_a_file_at_other_sizes(net):
    flops_after_run("models", "--dim", "batch=3")
    command = "diff", "models/net", net, "--lake", "lake", "--fail-above", "5%"
    assert "Only the old program was read with batch=3" in said(*command, exit_code=1)
    said(*command, "--dim", "batch=3")


def test_the_resource_passes_its_sizes_on():
    assert LakeResource(path="lake", dims={"batch": 3}).request(unattended=False).options == {"dims": {"batch": 3}}
