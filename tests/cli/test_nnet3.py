import json

import pytest
from click.testing import CliRunner

from graphlake.cli.main import main
from tests.nnet3.networks import NNET3, TDNN, as_sets, load_json, one_layer
from tests.reference import needs_reference_data


def nnet3(*arguments):
    return CliRunner().invoke(main, ["nnet3", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "nnet.config"
    path.write_text(TDNN)
    return path


def test_info_shows_context_orphans_and_nodes(model):
    model.write_text(
        TDNN + "component name=spare type=TanhComponent\ncomponent-node name=idle component=wide input=Const(0, 5)"
    )
    lines = nnet3("info", model).stdout.splitlines()
    assert lines[:2] == ["left-context: 3", "right-context: 2"]
    assert {"orphan-nodes: idle_input, idle", "orphan-components: spare"} <= set(lines)
    assert "   3  wide        component        wide (TdnnComponent)" in lines


def test_info_says_why_there_is_no_context(model):
    model.write_text(one_layer("input"))
    assert nnet3("info", model).stdout.startswith("context: unknown (it is defined only for")


def test_graph_from_time_ranges(model):
    result = nnet3("graph", model, "--input", "-3:9", "--input", "ivector=0", "--output", "0:6:3", "--sequences", 2)
    assert result.stdout.splitlines() == [
        "output: 6 of 6 rows computable",
        "input: 14 of 26 supplied rows used",
        "ivector: 2 of 2 supplied rows used",
        "pruned graph: 54 cindexes, 52 dependencies",
    ]


def test_graph_names_the_cause_first_and_takes_its_own_ranges_back(model):
    result = nnet3("graph", model, "--input", "ivector=0", "--output", "0:4")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "input is needed at t = −3…6 and was not supplied")
    again = nnet3("graph", model, "--input", "ivector=0", "--input", "−3…6", "--output", "0:4", "--json")
    assert json.loads(again.stdout)["computable"] == [[True] * 5]


def test_an_optional_cycle_is_built_as_by_kaldi_but_with_a_warning(model):
    model.write_text(one_layer("Sum(input, IfDefined(a))"))
    result = nnet3("graph", model, "--input", "0", "--output", "0")
    assert "1 of 1 row computable" in result.stdout
    assert "cannot be run, because a_input(0, 0, 0) depends on itself" in result.stderr


@needs_reference_data
def test_graph_prints_the_fields_of_the_reference():
    path = NNET3 / "recipe_tdnnf" / "request6.json.gz"
    printed = json.loads(nnet3("graph", path.parent / "final.mdl", path, "--json").stdout)
    assert printed["computable"] == load_json(path)["computable"]
    assert as_sets(printed["graph"]) == as_sets(load_json(path)["graph"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Give REQUEST.json, or the times"),
        (["MODEL", "--output", "0"], 2, "not both"),
        (["--output", "5:1"], 2, "ends before it starts"),
        (["--output", "0:9:0"], 2, "such as input=-40:187"),
        (["MODEL"], 1, "nnet.config: not JSON"),
        (["--output", "out=0"], 1, "nnet.config: the network has no output 'out', only output"),
        (["--output", "0:999999999"], 1, "more than 16,777,216 rows"),
    ],
)
def test_mistakes_get_one_message(model, arguments, status, message):
    result = nnet3("graph", model, *[model if argument == "MODEL" else argument for argument in arguments])
    assert result.exit_code == status
    assert message in result.stderr
