"""A file that is no sound archive gets a clear error, and costs only itself."""

import copy
import io
import json
import pickle
import random
import zipfile

import pytest

from graphlake.pytorch import archive
from graphlake.pytorch.synthetic import GraphDraft, write_sample
from tests.exports import answer, damaged, refusal
from tests.faults import LFS_POINTER
from tests.lakes import build, graph_ids, graphlake, rejected
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import written


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name, member in members.items():
            file.writestr(name, json.dumps(member) if isinstance(member, dict) else member)
    return content.getvalue()


def product():
    draft = GraphDraft()
    left, right = draft.input("a", 2, 3), draft.input("b", 3, 5)
    return draft.program(draft.op("mm", "aten.mm.default", [2, 5], self=left, mat2=right))


def nested(depth):
    draft = GraphDraft()
    result = draft.op("y", "aten.neg.default", [2], self=draft.input("x", 2))
    for _ in range(depth):
        inner, draft = {"as_graph": {"name": "block", "graph": draft.graph(result)}}, GraphDraft()
        result = draft.op("y", "higher_order.wrap", [2], graph=inner, x=draft.input("x", 2))
    return zipped({"m/models/model.json": draft.program(result)})


BAD_FILES = {
    "empty": b"",
    "git lfs pull": LFS_POINTER,
    "zip": zipped({"m/models/model.json": product()})[:-30],
    "AOTInductor package": zipped({"m/archive_format": "pt2", "m/data/aotinductor/model/kernel.so": ""}),
    "checkpoint of torch.save, which holds no graph; export the module with": zipped({"m/data.pkl": ""}),
    "TorchScript file": zipped({"m/data.pkl": "", "m/constants.pkl": ""}),
    "it is a pickle": pickle.dumps({}),
    "several programs": zipped({"m/models/a.json": product(), "m/models/b.json": product()}),
    "is not as torch writes it": zipped({"m/models/model.json": "{"}),
    "version 9 of torch's schema": zipped({"m/models/model.json": product() | {"schema_version": {"major": 9}}}),
    "nested too deeply": zipped({"m/models/model.json": "[" * 100_000}),
    "nested deeper than the limit of 24": nested(25),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_the_error_names_the_file_and_the_cause(tmp_path_factory, cause):
    assert cause in refusal(written(tmp_path_factory.mktemp("bad") / "net.pt2", BAD_FILES[cause]))


def test_a_program_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_JSON_BYTES", 100)
    assert "over the limit of 100" in refusal(written(tmp_path / "net.pt2", nested(0)))


def test_nesting_up_to_the_limit_is_read(tmp_path):
    assert answer("memory", written(tmp_path / "net.pt2", nested(24)))["peak_bytes"] == 16


def test_a_checkpoint_under_its_usual_name_says_how_to_export(tmp_path):
    result = graphlake("cost", written(tmp_path / "net.pth", zipped({"m/data.pkl": ""})))
    assert (result.exit_code, "torch.export.save(torch.export.export(" in result.stderr) == (1, True)


def test_the_flat_archives_of_older_releases_are_read(tmp_path):
    program = product() | {"schema_version": {"major": 5, "minor": 3}}
    [node] = program["graph_module"]["graph"]["nodes"]
    del node["name"]
    node["inputs"].append({"name": "extra", "arg": {"as_none": []}})
    members = {"version": "5.3", "serialized_exported_program.json": program, "serialized_state_dict.pt": "pickle"}
    path = written(tmp_path / "old.pt2", zipped(members))
    assert answer("cost", path)["flops"] == 60
    assert "mm (aten.mm.default)" in graphlake("explain", path, "mm").stdout


def test_no_weight_is_read(tmp_path):
    write_sample(tmp_path)
    expected, content = answer("cost", tmp_path / "mlp.pt2"), (tmp_path / "mlp.pt2").read_bytes()
    written(tmp_path / "mlp.pt2", content.replace(bytes(1000), b"\xff" * 1000))  # Their checksums are now wrong.
    assert zipfile.ZipFile(tmp_path / "mlp.pt2").testzip()
    assert answer("cost", tmp_path / "mlp.pt2") == expected


def with_a_wrong_value(program, seed):
    rng, places = random.Random(seed), []

    def collect(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                collect(holder[key])

    collect(program := copy.deepcopy(program))
    holder, key = rng.choice(places)
    alike = [other[name] for other, name in places if name == key]
    if seed % 4:
        holder[key] = copy.deepcopy(rng.choice([None, [], {}, "", "\ud800", -1, 0, 1 << 70, *rng.choices(alike, k=12)]))
    else:
        del holder[key]
    return zipped({"m/models/model.json": program})


def assert_read_or_rejected(tmp_path, contents):
    for number, content in enumerate(contents):
        written(tmp_path / f"in/{number}.pt2", content)
    build(tmp_path / "in", tmp_path / "lake")
    read, causes = graph_ids(tmp_path / "lake", "graph_costs"), rejected(tmp_path / "lake")
    assert (len(read) + len(causes), bool(read), bool(causes)) == (len(contents), True, True)


def test_damaged_bytes_are_read_or_rejected(tmp_path):
    assert_read_or_rejected(tmp_path, [nested(1), *(damaged(nested(1), seed) for seed in range(100))])


@pytest.mark.integration
@needs_reference_data
@pytest.mark.parametrize("name", ["cond", "inplace_views", "dynamic_batch", "cnn_train"])
def test_damaged_graphs_are_read_or_rejected(tmp_path, name):
    with zipfile.ZipFile(DATA / "pytorch" / name / "model.pt2") as file:
        program = json.loads(file.read(next(each for each in file.namelist() if "/models/" in each)))
    assert_read_or_rejected(tmp_path, [with_a_wrong_value(program, seed) for seed in range(100)])
