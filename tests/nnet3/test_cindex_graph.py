import dataclasses
import json
import re

import msgspec
import numpy as np
import pytest

from graphlake.errors import BadFileError
from graphlake.nnet3.cindex_graph import build_graph
from graphlake.nnet3.model import parse_network, read_network
from graphlake.nnet3.reports import graph_fields, graph_json
from graphlake.nnet3.request import Request, Rows, parse_request, read_request
from tests.nnet3.networks import CASES, NNET3, TDNN, as_sets, edge_cases, graph_of, load_json, one_layer, reference_id
from tests.reference import needs_reference_data

REQUESTS = [path for case in CASES for path in sorted(case.glob("request*.json*"))]


def assert_matches(network, result, expected):
    result.check()
    printed = json.loads(graph_json(network, result))
    assert printed["computable"] == expected["computable"]
    assert printed["all_outputs_computable"] == expected["all_outputs_computable"]
    assert (printed["graph"] and as_sets(printed["graph"])) == (expected["graph"] and as_sets(expected["graph"]))


@needs_reference_data
@pytest.mark.parametrize("path", REQUESTS, ids=reference_id)
def test_requests_give_kaldis_flags_and_graph(path):
    network, request, expected = read_network(path.parent / "model.raw"), read_request(path), load_json(path)
    result = build_graph(network, request)
    assert_matches(network, result, expected)
    if result.all_outputs_computable:
        return
    assert re.match(r"\S+ is needed at t = .* and was not supplied", result.explanation[0])
    if partial := expected["graph_of_computable_outputs"]:
        assert as_sets(json.loads(msgspec.json.encode(graph_fields(network, result.pruned())))) == as_sets(partial)


@needs_reference_data
@pytest.mark.parametrize("case", edge_cases("requests.json"), ids=lambda case: case["note"])
def test_odd_requests_are_answered_or_refused_as_by_kaldi(case):
    network, request = parse_network(case["config"].encode()), parse_request(json.dumps(case["request"]).encode())
    if "computable" in case:
        assert_matches(network, build_graph(network, request), case)
    elif "Prune" in case["note"]:
        assert json.loads(graph_json(network, build_graph(network, request)))["graph"] is None
    else:
        with pytest.raises(BadFileError, match=r"never ends|only at multiples of 2|twice|has no input 'nope'"):
            build_graph(network, request)


@needs_reference_data
def test_the_recipe_has_kaldis_counts_and_names_the_cause_that_kaldi_never_reaches():
    folder = NNET3 / "recipe_tdnnf"
    network, counts = read_network(folder / "final.mdl"), load_json(folder / "timing.json")[2]
    outputs = [Rows.at_times(name, range(0, 148, 3), 2) for name in counts["outputs"]]
    ivector = Rows.at_times("ivector", range(1), 2)

    graph = build_graph(network, Request([Rows.at_times("input", range(-40, 188), 2), ivector], outputs)).pruned()
    assert (len(graph.cindexes), len(graph.dependencies.targets)) == (counts["cindexes_after"], counts["edges_after"])
    short = build_graph(network, Request([Rows.at_times("input", range(-30, 188), 2), ivector], outputs))
    assert short.explanation[0] == "input is needed at t = −40…−31 and was not supplied"
    no_ivector = build_graph(network, read_request(folder / "request7.json.gz"))
    assert no_ivector.explanation[0] == "ivector is needed at t = 0 and was not supplied"


def test_unused_inputs_are_kept_or_removed():
    result = graph_of(TDNN, range(1), input=range(-3, 3), ivector=range(1))
    assert result.pruned().is_input.sum() == 7
    pruned = result.pruned(keep_unused_inputs=False)
    assert pruned.cindexes[pruned.is_input].tolist() == [[0, 0, -3, 0], [0, 0, 0, 0], [0, 0, 2, 0], [1, 0, 0, 0]]
    assert pruned.dependencies.targets.tolist() == [0, 3, 1, 3, 2, 3, 4, 5, 6, 7]


def test_the_graph_before_pruning_holds_the_candidates_that_were_not_used():
    result = graph_of(
        one_layer("Sum(Failover(input, b), IfDefined(Offset(b, 1)))"), range(1), input=range(1), b=range(1)
    )
    assert result.graph.cindexes[:3].tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0]]
    assert result.computable[:3].tolist() == [True, True, False]
    assert result.graph.dependencies.targets[:3].tolist() == [0, 1, 2]
    assert result.used[:3].tolist() == [True, False, False]


def test_causes_come_first_and_tell_sequences_apart():
    inputs = [Rows("input", np.array([(n, t, 0) for n in range(2) for t in range(-3, 12 - 2 * n)]))]
    result = build_graph(parse_network(TDNN.encode()), Request(inputs, [Rows.at_times("output", range(0, 10, 3), 2)]))
    assert result.explanation == [
        "input is needed at t = 11 (n = 1) and was not supplied",
        "ivector is needed at t = 0 and was not supplied",
        "so output is not computable at t = 0…9 in steps of 3",
    ]


def test_of_a_wide_pooling_window_only_one_frame_is_demanded():
    config = one_layer("input", "type=StatisticsPoolingComponent left-context=0 right-context=10000")
    assert graph_of(config, range(1)).explanation[0] == "input is needed at t = 0 and was not supplied"
    assert graph_of(config, range(1), input=range(9999, 10005)).required.sum() == 6


def test_a_recurrence_runs_back_through_all_of_a_long_input():
    frames = 30_000
    result = graph_of(one_layer("Sum(input, IfDefined(Offset(a, -1)))"), range(frames - 1, frames), input=range(frames))
    assert result.required.sum() == 3 * frames + 1


def test_a_recurrence_may_start_from_a_supplied_value():
    config = one_layer("Sum(input, Offset(a, -1))")
    assert graph_of(config, range(5000, 5001), input=range(5001), a=range(-1, 0)).all_outputs_computable
    gap = graph_of(config, range(5000, 5001), input=range(1, 5001), a=range(-1, 0))
    assert gap.explanation[0] == "input is needed at t = 0 and was not supplied"


@pytest.mark.parametrize(
    ("descriptor", "cause"),
    [
        ("Sum(input, Offset(a, -1))", "the recurrence through a has no start"),
        ("Sum(input, a)", "a(0, 0, 0) depends on itself, through a_input(0, 0, 0)"),
        ("Sum(Failover(Offset(a, -1), b), input)", "b is needed at t = 0 and was not supplied"),
    ],
)
def test_a_failing_recurrence_is_explained(descriptor, cause):
    assert graph_of(one_layer(descriptor), range(1), input=range(1)).explanation[0].startswith(cause)


@pytest.mark.parametrize(
    "descriptor", ["Offset(a, -1)", "Failover(Offset(a, 1), Const(0, 2))", "IfDefined(Offset(a, 0, 1))"]
)
def test_a_recurrence_that_nothing_stops_is_refused(descriptor):
    with pytest.raises(BadFileError, match="the recurrence through a never ends"):
        graph_of(one_layer(descriptor), range(3), input=range(3))


def test_a_chain_of_layers_has_no_depth_limit():
    layers = [f"component-node name=n{k + 1} component=c input=Offset(n{k}, 1)" for k in range(3000)]
    config = "\n".join(["input-node name=n0 dim=1", "component name=c type=TanhComponent", *layers])
    result = graph_of(config + "\noutput-node name=output input=n3000", range(1))
    assert result.explanation[0] == "n0 is needed at t = 3000 and was not supplied"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (one_layer("input", "type=StatisticsPoolingComponent right-context=2000000000"), "more than 16,777,216 rows"),
        (one_layer("Offset(input, 2147483647)"), "beyond 32 bits"),
    ],
)
def test_what_is_too_large_is_refused(config, cause):
    with pytest.raises(BadFileError, match=cause):
        graph_of(config, range(2), input=range(2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"inputs": [], "outputs": [],}', "not JSON: .* line 1"),
        ("[" * 100_000, "not JSON"),
        ('{"inputs": []}', "missing required field `outputs`"),
        ('{"inputs": [], "outputs": [{"name": "output", "indexes": [[0, 1]]}]}', r"outputs\[0\].indexes\[0\]"),
        ('{"inputs": [], "outputs": [{"name": "output", "indexes": [[0, 1.5, 0]]}]}', "Expected `int`"),
        ('{"inputs": [], "outputs": [{"name": "output", "indexes": []}]}', "asks for no output"),
        ('{"inputs": [], "outputs": [{"name": "wide", "indexes": [[0, 0, 0]]}]}', "no output 'wide', only output"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_request_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadFileError, match=cause):
        build_graph(parse_network(TDNN.encode()), parse_request(text.encode()))


def test_the_checker_notices_a_needless_cindex():
    result = graph_of(TDNN, range(1), input=range(-3, 3), ivector=range(1))
    with pytest.raises(AssertionError, match="required"):
        dataclasses.replace(result, required=result.computable).check()
