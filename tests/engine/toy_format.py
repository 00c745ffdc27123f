"""A source format that the package knows nothing of: text files with a line `producer consumer` for each edge."""

import pyarrow as pa

from graphlake.engine.format import FileReader, Format
from graphlake.engine.stage import Stage
from graphlake.errors import BadFileError
from graphlake.lake.schema import SOURCE_PATH, Column, Table
from graphlake.sources.finder import Finder

GRAPH_ID = Column("graph_id", pa.string(), "The file's stem.")
ENDS = tuple(Column(name, pa.string(), "A node's name.") for name in ("producer", "consumer"))
TOY_GRAPHS = Table("toy_graphs", "One row for each file.", ("graph_id",), (GRAPH_ID, SOURCE_PATH))
TOY_EDGES = Table("toy_edges", "One row for each line.", ("graph_id", "producer", "consumer"), (GRAPH_ID, *ENDS))
TOY_SIZES = Table("toy_sizes", "Edges by graph.", ("graph_id",), (GRAPH_ID, Column("edges", pa.int64(), "How many.")))


class ToyReader(FileReader):
    def read(self, source):
        with source.open() as file:
            lines = [line.split() for line in file.read().decode().splitlines()]
        if any(len(line) != 2 for line in lines):
            raise BadFileError("a line is not two names")
        self.task.output.write(TOY_GRAPHS, {"graph_id": [source.graph_id], "source_path": [source.path]})
        edges = ({"graph_id": source.graph_id, "producer": a, "consumer": b} for a, b in lines)
        self.task.output.write(TOY_EDGES, TOY_EDGES.from_records(edges))
        return []


def count_edges(task):
    graph_ids, edges = (task.inputs.read(table)["graph_id"].to_pylist() for table in (TOY_GRAPHS, TOY_EDGES))
    task.output.write(TOY_SIZES, {"graph_id": graph_ids, "edges": list(map(edges.count, graph_ids))})


TOY = Format(
    name="toy",
    source="toy_files",
    collections={"toys": ()},
    finder=Finder("toys", (".toy",)),
    reader=ToyReader,
    writes=(TOY_GRAPHS, TOY_EDGES),
)
SIZES = Stage(name="toy_sizes", reads=(TOY_GRAPHS, TOY_EDGES), writes=(TOY_SIZES,), execute=count_edges)
