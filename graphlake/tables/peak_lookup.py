"""Finding the peak of the graph that a user names."""

from graphlake.hlo.tables import GRAPHS, NODES
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.reader.derived import LABELS
from graphlake.reader.lookup import GraphIndex, GraphKey
from graphlake.reader.origins import GraphOrigin
from graphlake.tables.buffers import GRAPH_MEMORY, MEMORY_TABLES
from graphlake.tables.peak import Peak, peak_in


def find_peak(
    lake: LakeFolder, name: str, collection: str | None, split: str | None
) -> tuple[GraphKey, Peak, GraphOrigin]:
    state = LakeState.of_one_moment(lake)
    index = GraphIndex.of(state, state.collections, [GRAPHS, GRAPH_MEMORY], *MEMORY_TABLES, NODES, LABELS)
    key = index.the_one("TPU graph, program or Kaldi computation", name, collection, split)
    state.require_current(key.collection, [table.name for table in MEMORY_TABLES])
    with index.shards[key].open(by_size=True) as reader:
        return key, peak_in(reader, key), index.origin_of(key, name)
