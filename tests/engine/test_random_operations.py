"""Whatever happens to sources, tables and bookkeeping, no run loses a row that has no other copy."""

import contextlib
import itertools
import math
import random
import shutil
from collections import defaultdict

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake.engine import bundles
from graphlake.errors import GraphlakeError
from graphlake.storage import local
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.xla.synthetic import chain_module
from tests.faults import Killed, fail_from
from tests.lakes import assert_same_tables, build, only_stages, save, table
from tests.xla.modules import written

STAGES_USED = only_stages("ingest", "nnet3_ingest", "rejections", "prune")
WATCHED = {
    "graphs": "num_nodes",
    "nodes": "opcode",
    "edges": "producer",
    "tile_configs": "runtime_ns",
    "layout_configs": "runtime_ns",
    "layout_choices": "num_configs",
}


class World:
    """Two sources that share shards, and a lake. Each public method is one thing that may happen."""

    stages, suffix = STAGES_USED, ".npz"

    def __init__(self, folder, seed, monkeypatch):
        self.folder, self.lake, self.rng, self.monkeypatch = folder, folder / "lake", random.Random(seed), monkeypatch
        monkeypatch.setattr(local, "_COARSEST_TICK_SECONDS", math.inf)  # No memos, so that time decides nothing.
        self.places = {name: folder / name for name in "AB"}
        self.seeds = itertools.count()
        self.removed, self.changed, self.spoiled = set(), set(), set()
        for source, name in itertools.product("AB", ["tile0", "tile1", "tile2", "layout0", "layout1"]):
            self._write(self.places[source] / "valid" / f"{name}{source}{self.suffix}")
        self._run([folder / "A", folder / "B"])

    def change_a_file(self):
        self._write(path := self._a_file())
        self.changed.add(self._id_of(path))

    def corrupt_a_file(self):
        (path := self._a_file()).write_bytes(path.read_bytes()[: self.rng.randrange(200)])

    def move_a_file(self):
        path = self._a_file()
        target = next(parent for parent in path.parents if parent in self.places.values()) / "moved/valid" / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)

    def remove_a_file(self):
        if len(self._files()) > 6:
            (path := self._a_file()).unlink()
            self.removed.add(self._id_of(path))

    def move_a_source(self):
        name = self.rng.choice("AB")
        is_here = self.places[name].name == name
        self.places[name] = self.places[name].rename(self.folder / (f"{name} away" if is_here else name))

    def add_or_remove_junk(self):
        junk = self.rng.choice(list(self.places.values())) / self.rng.choice(["junk.zip", "junk.tar"])
        junk.unlink() if junk.exists() else junk.write_text("junk")

    def damage_a_table(self):
        self._damage([path for name in (*WATCHED, "pruned_nodes") for path in self.lake.glob(f"{name}/*/*/*")])

    def damage_the_bookkeeping(self):
        self._damage(list(self.lake.glob("_graphlake/**/*.json")))

    def run(self):
        before = self._rows(ignoring={"staging", "retired"})
        self._run(self.rng.choice([None, [self.folder / "A"], [self.folder / "B"]]))
        self._require(before)

    def kill_a_run(self):
        before = self._rows(ignoring={"staging", "retired"})
        with self.monkeypatch.context() as patch, contextlib.suppress(Killed):
            fail_from(patch, self.rng.randrange(120), Killed())
            self._run(None)
        self._require(before)

    def _run(self, sources):
        try:
            build(sources, self.lake, stages=self.stages)
        except GraphlakeError as error:
            if "format.json is damaged. Delete it" in str(error):
                (self.lake / "_graphlake/format.json").unlink()
            elif "Nothing was published" not in str(error):
                raise

    def _files(self):
        return sorted(path for place in self.places.values() for path in place.rglob(f"*{self.suffix}"))

    def _a_file(self):
        return self.rng.choice(self._files())

    def _write(self, path):
        save(path, (tile_graph if "tile" in path.stem else layout_graph)(next(self.seeds), 3))

    def _id_of(self, path):
        return path.stem

    def assert_is_as_the_clean_lake(self):
        assert_same_tables(self.lake, self.folder / "clean", stages=self.stages)

    def _damage(self, paths):
        if not paths:
            return
        path = self.rng.choice(sorted(paths))
        content = bytearray(path.read_bytes())
        path.unlink()  # Other links to it stay as they are.
        if content and self.rng.random() < 0.6:
            position = self.rng.randrange(len(content))
            # No checksum guards these two, which people may edit.
            if path.name in ("format.json", "settings.json") or self.rng.random() < 0.5:
                del content[position:]
            else:
                content[position] ^= 1
            path.write_bytes(content)
            self.spoiled.add(bytes(content))

    def _rows(self, ignoring=frozenset()):
        """By table and graph, each version of its rows that lies anywhere in the lake."""
        rows = defaultdict(set)
        for path in self.lake.rglob("*.parquet*"):
            table = next((part for part in reversed(path.relative_to(self.lake).parts) if part in WATCHED), None)
            if table and ignoring.isdisjoint(path.parts) and (content := path.read_bytes()) not in self.spoiled:
                found = pq.ParquetFile(pa.BufferReader(content)).read(["graph_id", WATCHED[table]], use_threads=False)
                for graph_id, group in itertools.groupby(found.to_pylist(), lambda row: row["graph_id"]):
                    if self._is_kept_for(path, name := graph_id.rpartition("/")[2]):
                        rows[table, name].add(tuple(row[WATCHED[table]] for row in group))
        return rows

    def _is_kept_for(self, path, graph_id):
        return True

    def _require(self, before):
        after = self._rows()
        for (name, graph_id), versions in before.items():
            if graph_id not in self.removed:
                assert after[name, graph_id], (name, graph_id)
                assert graph_id in self.changed or versions <= after[name, graph_id], (name, graph_id)

    def mend(self):
        for name, place in self.places.items():
            self.places[name] = place.rename(self.folder / name)
        for path in self._files():
            self._write(path) if path.stat().st_size < 200 else None
        self._run(None)
        sources = list(self.places.values())
        build(sources, self.lake, stages=self.stages, allow_delete=True)
        for folder in self.lake.glob("_graphlake/aside/*"):  # Nothing may be left to say whose graphs these were.
            shutil.rmtree(folder)
        build(sources, self.lake, stages=self.stages)
        build(sources, self.folder / "clean", stages=self.stages)


class WorldOfPrograms(World):
    """Its files are small programs. They are bundled, and the number of bundles changes as files go."""

    stages, suffix = only_stages("xla_ingest", "rejections", "prune"), ".hlo.pb"

    def __init__(self, folder, seed, monkeypatch):
        monkeypatch.setattr(bundles, "FEW_FILES", 7)
        monkeypatch.setattr(bundles, "_BUNDLE_BYTES", 5 * bundles._COST_OF_A_FILE)
        super().__init__(folder, seed, monkeypatch)

    def _write(self, path):
        written(path, chain_module(16 * (1 + next(self.seeds))))

    def _id_of(self, path):
        return path.name.removesuffix(self.suffix)

    def _is_kept_for(self, path, graph_id):
        """A quarantine has whole files of a bundle, but answers only for the graphs that it lists."""
        folder = next((parent for parent in path.parents if parent.parent.name == "aside"), None)
        return not (folder and (folder / "graphs.txt").exists()) or graph_id in (folder / "graphs.txt").read_text()

    def assert_is_as_the_clean_lake(self):
        """A file that has collided with its own missing self keeps its longer id, so only the ids' ends must agree."""

        def with_short_ids(lake, name):
            rows = table(lake, name).with_columns(pl.col("graph_id").str.split("/").list.last())
            return rows.drop("graph_key").sort("graph_id", maintain_order=True)

        for name in ("graphs", "nodes", "instructions", "buffers", "pruned_edges"):
            assert with_short_ids(self.lake, name).equals(with_short_ids(self.folder / "clean", name)), name


OPERATIONS = [
    *[World.change_a_file, World.corrupt_a_file, World.move_a_file, World.remove_a_file, World.add_or_remove_junk],
    *[World.move_a_source, World.damage_a_table, World.damage_the_bookkeeping] * 2,
]


@pytest.mark.parametrize(
    ("world_class", "seed"),
    [
        (World, 0),
        *(pytest.param(World, seed, marks=pytest.mark.integration) for seed in range(1, 30)),
        *(pytest.param(WorldOfPrograms, seed, marks=pytest.mark.integration) for seed in range(10, 26)),
    ],
)
@pytest.mark.integration
def test_no_row_is_lost_and_the_lake_ends_as_a_clean_one(tmp_path, monkeypatch, world_class, seed):
    world = world_class(tmp_path, seed, monkeypatch)
    for _ in range(10):
        for operation in world.rng.choices(OPERATIONS, k=3):
            operation(world)
        world.rng.choice([world.run, world.run, world.kill_a_run])()
    world.mend()
    world.assert_is_as_the_clean_lake()
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=pytest.mark.integration) for n in range(8)])
def test_a_default_and_its_random_collection_end_each_run_as_clean_ones(tmp_path, seed):
    """Their folds depend on each other, so each run of one may build stages of the other before its turn."""
    rng, source, seeds = random.Random(seed), tmp_path / "source", itertools.count()
    places = list(itertools.product(["default", "random"], ["train", "valid"], "mnpz"))

    def change(search, split, name):
        path = source / f"layout/xla/{search}/{split}/{name}.npz"
        if path.exists() and rng.random() < 0.5 and len(list(source.glob(f"layout/xla/{search}/*/*"))) > 1:
            path.unlink()
        else:
            save(path, layout_graph(next(seeds), rng.randrange(3, 30)))

    for step in range(4):
        for search in ("default", "random"):
            for place in rng.sample([place for place in places if place[0] == search], 2):
                change(*place)
        build(source, tmp_path / "lake", allow_delete=True, assets_only=True)
        build(source, tmp_path / f"clean{step}")
        assert_same_tables(tmp_path / "lake", tmp_path / f"clean{step}")
