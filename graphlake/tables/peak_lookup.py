"""Finding the peak of the graph that a user names."""

from graphlake.hlo.tables import NODES
from graphlake.ir.buffers import GRAPH_MEMORY, MEMORY_TABLES
from graphlake.ir.tables import GRAPHS, INSTRUCTIONS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.reader.lookup import GraphIndex, GraphKey
from graphlake.reader.origins import GraphOrigin
from graphlake.tables.peak import Peak, peak_in
from graphlake.tables.peak_notes import notes_on


def find_peak(
    lake: LakeFolder, name: str, collection: str | None, split: str | None
) -> tuple[GraphKey, Peak, list[str], GraphOrigin]:
    """Return the graph that a user names, its peak, the notes on that, and the file that it was read from."""
    state = LakeState.of_one_moment(lake)
    index = GraphIndex.of(state, state.collections, [GRAPHS, GRAPH_MEMORY], *MEMORY_TABLES, NODES, INSTRUCTIONS)
    key = index.the_one("TPU graph, program or Kaldi computation", name, collection, split)
    state.require_current(key.collection, [table.name for table in MEMORY_TABLES])
    with index.shards[key].open(by_size=True) as reader:
        peak = peak_in(reader, key.graph_id)
    return key, peak, notes_on(peak, state.holds(key.collection)), index.origin_of(key, name)
