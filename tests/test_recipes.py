"""The recipes of docs/querying.md give what NumPy finds in the real files."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from graphlake import Lake
from graphlake.hlo.names import NODE_FEATURES, OPCODES
from tests.lakes import CORE, build
from tests.reference import DATA, needs_reference_data
from tests.test_docs import blocks

pytestmark = needs_reference_data

COMMONEST, ISOLATED, SHIFTS, FASTEST, _ = blocks("docs/querying.md", "sql")


@pytest.fixture(scope="module")
def files():
    """Each real file's arrays, by its collection, split and id."""
    root = DATA / "tpugraphs/npz"
    paths = (path.relative_to(root) for path in sorted(root.rglob("*.npz")))
    return {("-".join(path.parts[:-2]), path.parts[-2], path.stem): np.load(root / path) for path in paths}


@pytest.fixture(scope="module")
def database(real_lake):
    return Lake(real_lake).duckdb()


def test_the_commonest_opcodes(files, database):
    counts, expected = defaultdict(Counter), []
    for (collection, *_), arrays in files.items():
        counts[collection].update(OPCODES[opcode] for opcode in arrays["node_opcode"])
    for collection, of_opcodes in sorted(counts.items()):
        commonest = sorted(of_opcodes.items(), key=lambda item: (-item[1], item[0]))[:5]
        expected += [(collection, name, count, pytest.approx(count / of_opcodes.total())) for name, count in commonest]
    assert database.execute(COMMONEST).fetchall() == expected


def test_isolated_nodes(tmp_path):
    """None of the dataset's own files here has one, so some that XLA's own pass has labelled are added."""
    paths = [*sorted(DATA.glob("dead_code/[ku]*.npz")), *DATA.glob("tpugraphs/npz/layout/xla/*/valid/*.npz")]
    build(paths, tmp_path, stages=CORE)
    expected = []
    for path in paths:
        arrays = np.load(path)
        place = f"layout-xla-{path.parts[-3]}/valid" if "valid" in path.parts else "layout-custom/train"
        isolated = np.setdiff1d(np.arange(len(arrays["node_opcode"])), arrays["edge_index"])
        expected += [(f"{place}/{path.stem}", node, OPCODES[arrays["node_opcode"][node]]) for node in isolated]
    assert Lake(tmp_path).duckdb().execute(ISOLATED).fetchall() == sorted(expected) != []


def test_valid_against_train(files, database):
    expected = {}
    for collection in ("layout-xla-default", "tile-xla"):
        train, valid = (
            np.concatenate(
                [each["node_feat"] for key, each in files.items() if key[:2] == (collection, split)], dtype=float
            )
            for split in ("train", "valid")
        )
        differences = valid.mean(axis=0) - train.mean(axis=0)
        for feature in np.flatnonzero(differences):
            with np.errstate(divide="ignore"):
                expected[collection, NODE_FEATURES[feature]] = differences[feature] / train[:, feature].std()
    rows = database.execute(SHIFTS).fetchall()
    assert {(collection, feature): shift for collection, feature, shift in rows} == pytest.approx(expected)
    assert len(rows) == len(expected)


def test_the_fastest_layouts(files, database):
    expected = []
    for key, arrays in sorted(files.items()):
        if "node_config_feat" in arrays and (runtimes := arrays["config_runtime"]).any():
            best = runtimes.argmin()
            slots = enumerate(zip(arrays["node_config_ids"], arrays["node_config_feat"][best], strict=True))
            expected += [("/".join(key), best, runtimes[best], slot, node, *layout) for slot, (node, layout) in slots]
    assert database.execute(FASTEST).fetchall() == expected != []
