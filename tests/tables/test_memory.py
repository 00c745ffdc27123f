import shutil

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake.engine.registry import Registry
from graphlake.ir.buffers import BUFFER_ACCESSES, GRAPH_MEMORY, MEMORY_TABLES
from graphlake.lake.parquet import ShardReader
from graphlake.nnet3.cache import serialize_cache
from graphlake.tables.memory import MEMORY
from tests.lakes import CORE, build, save, table
from tests.nnet3.caches import NNET3, SMALL_COMMANDS, SMALL_CONFIG, expected_accesses, small_cache
from tests.reference import needs_reference_data
from tests.tpugraphs.programs import Node, layout_file

SIZES = {
    Node("constant", (), "pred", (3,)): 3,
    Node("constant", (), "bf16", (3, 5)): 30,
    Node("constant", (), "c128"): 16,
    Node("constant", (), "s64", (4, 0)): 0,
    Node("constant", (), "f32", (1625, 1625, 1117)): 4 * 1625 * 1625 * 1117,  # Above 2^31, and no float32.
    Node("constant", (), "u8", (2, 2, 2, 2, 2, 2, 3)): 192,
    Node("constant", (), "u8", (2**30, 2**30)): None,
    Node("constant", (), "f32", (0.5,)): None,
    Node("after-all", (), "token"): 0,
    Node("constant", (), "opaque_type"): None,
    Node("constant", (), "tuple"): None,
}
GRAPHS = {
    "aliases": [
        Node("parameter", shape=(10,)),
        Node("parameter", shape=(1000,)),  # Unused, so pruned.
        Node("negate", (0,), shape=(10,)),
        Node("bitcast", (2,), shape=(10,)),
        Node("constant", shape=(2,)),
        Node("tuple", (3, 4), "tuple"),
        Node("get-tuple-element", (5,), shape=(10,)),
        Node("broadcast", (6,), shape=(30,)),
        Node("sort", (7,), "tuple"),
        Node("bitcast", (7,), shape=(30,)),
        Node("tuple", (8, 9), "tuple", is_root=True),
    ],
    "calls": [
        Node("parameter", shape=(10,)),
        Node("tanh", (0,), shape=(10,), is_root=True),
        Node("parameter", shape=(10,)),
        Node("parameter", shape=(1,)),  # Only a side effect needs it.
        Node("outfeed", (3,), "token"),
        Node("fusion", (2, 1), shape=(10,), is_root=True),
    ],
    "unordered": [Node("negate", (2,)), Node("add", (0, 3), is_root=True), Node("parameter"), Node("constant")],
    "barriers": [
        Node("parameter", shape=(10,)),
        Node("opt-barrier", (0,), shape=(10,)),
        Node("domain", (1,), shape=(10,)),
        Node("after-all", (), "token"),
        Node("add-dependency", (2, 3), shape=(10,)),
        Node("negate", (4,), shape=(10,), is_root=True),
    ],
    "no_buffers": [Node("tuple", (), "tuple", is_root=True)],
    "sizes": [*SIZES, Node("tuple", tuple(range(len(SIZES))), "tuple", is_root=True)],
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    source, lake = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("lake")
    for name, nodes in GRAPHS.items():
        save(source / f"{name}.npz", layout_file(nodes))
    kaldi = source / "kaldi"
    kaldi.mkdir()
    (kaldi / "nnet.config").write_text(SMALL_CONFIG)
    (kaldi / "cache.bin").write_bytes(serialize_cache(small_cache(), binary=True))
    (kaldi / "cache_bad.bin").write_bytes(serialize_cache(small_cache(commands=SMALL_COMMANDS[1:]), binary=True))
    for folder in ("rnn", "xvector") if NNET3.is_dir() else ():
        (source / folder).mkdir()
        for name in ("model.raw", "looped.bin" if folder == "rnn" else "cache.bin"):
            shutil.copy(NNET3 / folder / name, source / folder)
    build(source, lake, stages=Registry([*CORE.stages, MEMORY]))
    return lake


def rows(lake, name, graph_id, columns):
    return table(lake, name).filter(graph_id=graph_id).select(columns.split()).rows()


def test_aliases_allocate_nothing_and_extend_lives(lake):
    assert rows(lake, "buffers", "aliases", "node_id bytes allocate_command deallocate_command is_input is_output") == [
        (0, 40, 0, 1, True, False),
        (2, 40, 1, 6, False, False),
        (4, 8, 3, 6, False, False),
        (7, 120, 6, None, False, True),
        (8, None, 7, None, False, True),
    ]
    assert rows(lake, "commands", "aliases", "node_id allocated_bytes lifetime live_bytes depth") == [
        *[(0, 40, 1, 40, 0), (2, 40, 5, 80, 1), (3, 0, 0, 40, 2), (4, 8, 3, 48, 0), (5, 0, 0, 48, 3)],
        *[(6, 0, 0, 48, 4), (7, 120, 4, 168, 5), (8, None, 3, 120, 6), (9, 0, 0, 120, 6), (10, 0, 0, 120, 7)],
    ]
    summary = "num_commands num_buffers num_unsized_buffers peak_bytes peak_command peak_node_id"
    assert rows(lake, "graph_memory", "aliases", summary) == [(10, 5, 1, 168, 6, 7)]
    accesses = rows(lake, "buffer_accesses", "aliases", "buffer_id command_id access")
    assert [access[1:] for access in accesses if access[0] == 1] == [(1, "write"), (2, "read"), (4, "read")]


def test_barriers_alias_their_operand(lake):
    assert rows(lake, "buffers", "barriers", "node_id bytes deallocate_command") == [
        (0, 40, 5),
        (3, 0, 5),
        (5, 40, None),
    ]
    assert rows(lake, "graph_memory", "barriers", "peak_bytes") == [(80,)]


def test_a_called_computation_has_no_inputs_or_outputs_and_is_freed_at_its_root(lake):
    assert rows(lake, "buffers", "calls", "deallocate_command is_input is_output") == [
        *[(1, False, False), (1, False, False)],
        *[(5, True, False), (4, True, False), (4, False, False), (None, False, True)],
    ]


def test_a_node_moves_forward_only_when_an_earlier_one_needs_it(lake):
    assert rows(lake, "commands", "unordered", "node_id operation") == [
        *[(2, "parameter"), (0, "negate"), (3, "constant"), (1, "add")]
    ]


def test_a_graph_without_buffers(lake):
    assert rows(lake, "graph_memory", "no_buffers", "num_commands num_buffers peak_bytes") == [(1, 0, 0)]


def test_sizes_are_exact(lake):
    assert [size for (size,) in rows(lake, "buffers", "sizes", "bytes")] == list(SIZES.values())


def test_a_cache_has_the_same_tables(lake):
    commands = rows(lake, "commands", "kaldi/cache.bin#0", "operation component node_id live_bytes depth")
    assert commands[3] == ("kPropagate", "layer", None, 76, 1)
    assert commands[8] == ("kProvideOutput", None, None, 40, 3)
    assert rows(lake, "graph_memory", "kaldi/cache.bin#0", "num_buffers peak_bytes peak_command") == [(3, 80, 5)]


def test_a_cache_that_uses_an_unallocated_matrix_is_rejected(lake):
    assert table(lake, "rejected_files")["cause"].to_list() == [
        "computation 0: buffer 1 is freed before it is allocated"
    ]
    assert not any(table(lake, each.name)["graph_id"].str.contains("cache_bad").any() for each in MEMORY_TABLES)


@needs_reference_data
def test_the_tables_hold_kaldis_answers(lake):
    (looped,) = expected_accesses(NNET3 / "rnn/looped.bin")
    assert rows(lake, "graph_memory", "rnn/looped.bin", "peak_bytes") == [(looped["max_memory_use"],)]
    words = {"r": "read", "w": "write", "rw": "read_write"}
    for number, expected in enumerate(expected_accesses(NNET3 / "xvector/cache.bin")):
        graph_id, matrices = f"xvector/cache.bin#{number}", list(enumerate(expected["matrices"]))[1:]
        assert rows(lake, "graph_memory", graph_id, "peak_bytes") == [(expected["max_memory_use"],)]
        assert rows(lake, "buffer_accesses", graph_id, "buffer_id command_id access") == [
            (buffer, command, words[kind]) for buffer, matrix in matrices for command, kind in matrix["accesses"]
        ]
        fields = ["allocate_command", "deallocate_command", "is_input", "is_output"]
        assert rows(lake, "buffers", graph_id, " ".join(fields)) == [
            tuple(None if matrix[field] == -1 else matrix[field] for field in fields) for _, matrix in matrices
        ]


def test_real_graphs_agree_with_joins_of_the_tables(real_lake):
    graph = ["collection", "split", "graph_id"]
    commands, buffers = table(real_lake, "commands"), table(real_lake, "buffers")
    assert commands.select(*graph, "node_id").equals(table(real_lake, "pruned_nodes").select(*graph, "node_id"))
    uses = table(real_lake, "pruned_edges").filter(kind="operand")
    uses = uses.join(buffers, left_on=[*graph, "producer"], right_on=[*graph, "node_id"])
    assert len(uses) > 10_000
    assert uses.filter(pl.col("pruned_consumer") > pl.col("deallocate_command")).is_empty()
    peak, start, end = pl.col("peak_command"), pl.col("allocate_command"), pl.col("deallocate_command")
    at_peak = buffers.join(table(real_lake, "graph_memory"), on=graph).filter(
        start <= peak, end.fill_null(peak) >= peak
    )
    sums = at_peak.group_by(*graph, "peak_bytes").agg(pl.col("bytes").sum())
    assert len(sums) == len(table(real_lake, "graphs"))
    assert sums["bytes"].to_list() == sums["peak_bytes"].to_list()


@pytest.mark.parametrize(
    ("broken", "column", "finding"),
    [(BUFFER_ACCESSES, "command_id", "outside its life"), (GRAPH_MEMORY, "peak_bytes", "not the highest")],
)
def test_the_checks_find_wrong_rows(lake, tmp_path, broken, column, finding):
    files = {each.name: [str(min(lake.glob(f"{each.name}/*layout-custom/*/*.parquet")))] for each in MEMORY_TABLES}
    good = pq.ParquetFile(files[broken.name][0]).read()
    wrong = good.set_column(good.column_names.index(column), column, pa.array(good[column].to_numpy() - 1))
    pq.write_table(wrong, tmp_path / "wrong.parquet")
    (check,) = (check for check in MEMORY.checks if check.table is broken)
    with ShardReader(files | {broken.name: [str(tmp_path / "wrong.parquet")]}) as shard:
        assert finding in next(iter(check.find(shard)))
