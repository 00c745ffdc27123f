import io
import struct
import zipfile

import numpy as np
import pytest

from graphlake.errors import BadFileError
from graphlake.tpugraphs import graph_file
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.faults import LFS_POINTER
from tests.lakes import build, graph_ids, graphlake, rejected, save, table
from tests.tpugraphs.random_graphs import graph_of

LAYOUT, TILE = layout_graph(1), tile_graph(1)


def packed(arrays, writer=np.savez_compressed):
    file = io.BytesIO()
    writer(file, **{name: array for name, array in arrays.items() if array is not None})
    return file.getvalue()


def changed(arrays, name, position, value, dtype=None):
    array = arrays[name].astype(dtype or arrays[name].dtype)
    array[position] = value
    return packed(arrays | {name: array})


def with_member(name, content):
    file = io.BytesIO(packed(LAYOUT | {name: None}))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def with_flipped_layout():
    """The value stays a valid one, so only the checksum can tell."""
    content = bytearray(packed(LAYOUT, np.savez))
    end = content.index(LAYOUT["node_config_feat"].tobytes()) + LAYOUT["node_config_feat"].nbytes
    content[end - 1] ^= 0x80
    return bytes(content)


def with_lying_directory():
    content = bytearray(with_member("node_feat", header((3_000_000, 140))))
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 128 + 3_000_000 * 560)
    return bytes(content)


def with_damaged_entry(offset, change):
    """In the zip directory's entry for node_config_feat, which that of the optional config_runtime follows."""
    content = bytearray(packed(graph_of(["constant"], [0], [])))
    content[content.rindex(b"node_config_feat.npy") - 46 + offset] += change
    return bytes(content)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


BAD = {
    "empty": (b"", "it is empty"),
    "pointer": (LFS_POINTER, "git lfs pull"),
    "text": (b"just some text", "not a zip file"),
    "truncated": (packed(LAYOUT)[:2000], "truncated"),
    "crc": (with_flipped_layout(), "node_config_feat.npy is corrupt: it fails its CRC"),
    "swallowed entry": (with_damaged_entry(32, 100), "its zip directory is damaged"),
    "damaged name": (with_damaged_entry(46 + 20 + 46, 1), "its name is damaged"),
    "missing": (packed(LAYOUT | {"edge_index": None}), "edge_index is missing"),
    "neither kind": (packed({"weights": np.ones(3)}), "config_feat and node_config_feat are missing"),
    "short opcodes": (packed(LAYOUT | {"node_opcode": LAYOUT["node_opcode"][1:]}), "node_opcode has shape"),
    "short runtimes": (packed(TILE | {"config_runtime": TILE["config_runtime"][1:]}), "going by config_runtime"),
    "narrow": (packed(TILE | {"node_feat": TILE["node_feat"][:, :139]}), "139 feature columns, not the dataset's 140"),
    "flat": (packed(TILE | {"node_feat": TILE["node_feat"].ravel()}), "should be (nodes, 140)"),
    "no normalizers": (packed(TILE | {"config_runtime_normalizers": None}), "normalizers is missing"),
    "edge": (changed(LAYOUT, "edge_index", (2, 0), 9999), "edge_index[2, 0] is 9999; out of range"),
    "negative edge": (changed(TILE, "edge_index", (0, 1), -1), "out of range"),
    "slot": (changed(LAYOUT, "node_config_ids", 1, 9999), "node_config_ids[1] is 9999; out of range"),
    "cycle": (packed(graph_of(["add"] * 3, [2], [(2, 1), (1, 0), (0, 2)])), "cycle: node 0 → 2 → 1 → 0"),
    "loop": (packed(graph_of(["add"], [0], [(0, 0)])), "cycle"),
    "nan node": (changed(LAYOUT, "node_feat", (3, 5), np.nan), "node_feat[3, 5] is NaN"),
    "infinite config": (changed(TILE, "config_feat", (3, 5), np.inf), "config_feat[3, 5] is inf"),
    "nan runtime": (changed(TILE, "config_runtime", 3, np.nan, float), "config_runtime holds nan"),
    "negative runtime": (changed(TILE, "config_runtime", 3, -5), "must not be negative"),
    "nan layout": (changed(LAYOUT, "node_config_feat", (59, 1, 2), np.nan), "node_config_feat[59, 1, 2] is NaN"),
    "half layout": (changed(LAYOUT, "node_config_feat", (4, 1, 2), 0.5), "is 0.5; a layout is whole numbers"),
    "large layout": (changed(LAYOUT, "node_config_feat", (4, 1, 2), 128), "is 128.0"),
    "inexact": (changed(LAYOUT, "node_feat", (0, 9), 2**24 + 1, np.int64), "16777217, which float32 cannot hold"),
    "wrapping": (changed(TILE, "config_runtime", 0, 2**63, np.uint64), "int64 cannot hold"),
    "no configs": (packed(tile_graph(1) | {"config_runtime": np.empty(0)}), "no configs"),
    "objects": (packed(LAYOUT | {"node_opcode": np.array([Bomb()])}), "object array"),
    "strings": (packed(LAYOUT | {"node_opcode": np.array(["add"])}), "not numbers"),
    "no array": (with_member("node_feat", b"just some text"), "not a NumPy array"),
    "bad header": (with_member("node_feat", header((1, 140)).replace(b"(", b"[")), "header of node_feat is damaged"),
    "lying header": (with_member("node_feat", header((10**12, 140))), "claims shape (1000000000000, 140)"),
    "lying directory": (with_lying_directory(), "cannot hold"),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    save(folder / "source/good.npz", LAYOUT)
    save(folder / "source/good tile.npz", TILE)
    for name, (content, _) in BAD.items():
        (folder / "source" / f"{name}.npz").write_bytes(content)
    return folder / "lake", graphlake("run", folder / "source", "--lake", folder / "lake", "--workers", 1)


@pytest.mark.parametrize("name", BAD)
def test_cause(outcome, name):
    assert BAD[name][1] in rejected(outcome[0])[f"{name}.npz"]


def test_the_rest_is_published_and_the_status_is_1_until_they_are_mended(outcome):
    lake, result = outcome
    assert result.exit_code == 1
    assert f"Rejected {len(BAD)} files" in result.stderr
    assert graph_ids(lake) == graph_ids(lake, "nodes") == ["good", "good tile"]
    assert graph_ids(lake, "layout_configs") == ["good"]
    assert graphlake("run", "--lake", lake).exit_code == 1
    assert "crc.npz: node_config_feat.npy is corrupt" in graphlake("status", "--lake", lake).output


def test_no_edges_and_no_configurable_nodes_are_valid(tmp_path):
    arrays = graph_of(["constant"], [0], []) | {"edge_index": np.array([])}
    build(save(tmp_path / "lone.npz", arrays), tmp_path / "lake")
    assert table(tmp_path / "lake", "layout_configs")["choices"].to_list() == [[]]
    assert not rejected(tmp_path / "lake")


def test_a_file_of_the_other_kind_in_a_dataset_folder(tmp_path):
    build(save(tmp_path / "tile/xla/train/g.npz", LAYOUT), tmp_path / "lake")
    assert "holds layout configs" in rejected(tmp_path / "lake")["g.npz"]


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_EDGES", "MAX_CONFIGS", "MAX_SLOTS"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(graph_file, limit, 2)
    with pytest.raises(BadFileError, match="past the limit of 2"):
        graph_file.read_graph_file(io.BytesIO(packed(LAYOUT)), "layout")


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_random_damage_is_refused_or_harmless(writer):
    arrays, rng, refused = graph_of(["add", "dot"], [1], [(1, 0)], [1]), np.random.default_rng(0), 0
    clean = packed(arrays, writer)
    for _ in range(1500):
        content = bytearray(clean)
        content[rng.integers(len(content))] ^= int(rng.integers(1, 256))
        try:
            graph = graph_file.read_graph_file(io.BytesIO(content), "layout")
            read = graph.arrays | {"node_config_feat": np.concatenate(list(graph.configs.chunks()))}
        except BadFileError:
            refused += 1
        else:
            assert all(np.array_equal(read[name], array) for name, array in arrays.items())
    assert refused > 500
