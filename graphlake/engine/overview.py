"""What a lake holds, from its manifests alone."""

from collections import Counter
from dataclasses import dataclass, field

from graphlake.engine.planner import lag_of
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in
from graphlake.engine.source_notes import notes_in
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import Rejection
from graphlake.sources.gaps import SourceGaps, load_gaps


@dataclass
class Overview:
    """An overview lists the tables of a lake, and all that is amiss with them."""

    rows: Counter[str] = field(default_factory=Counter)
    """The rows of each table. `sizes` has its bytes."""
    sizes: Counter[str] = field(default_factory=Counter)
    source_files: dict[str, Counter[str]] = field(default_factory=dict)
    """How many source files have rows in the lake, by collection and split."""
    rejections: dict[str, list[Rejection]] = field(default_factory=dict)
    """The rejected files of each collection."""
    losses: list[str] = field(default_factory=list)
    """Which graphs are set aside, and what to do about it."""
    lagging: dict[str, list[str]] = field(default_factory=dict)
    """By table, the collections in which it lags or is not built."""
    orphans: dict[str, str] = field(default_factory=dict)
    """What to do about each of those tables that no known stage writes."""
    gaps: SourceGaps = field(default_factory=SourceGaps)
    """The source files that are missing or skipped, and the sources that are away."""
    unused: set[str] = field(default_factory=set)
    """The empty tables of formats that the lake does not hold."""

    @property
    def is_ok(self) -> bool:
        has_gaps = self.gaps.missing or self.gaps.unavailable
        return not (any(self.rejections.values()) or self.lagging or self.losses or has_gaps)


def overview_of(state: LakeState, registry: Registry) -> Overview:
    """Sum up a lake. This reads no table and scans no source."""
    overview, declared = Overview(gaps=load_gaps(state.lake)), [table.name for table in registry.public_tables]
    stored = state.public_tables()
    for collection in state.collections:
        for table in dict.fromkeys(declared + stored):
            if manifest := state.manifest_of(collection, table):
                overview.rows[table] += manifest.rows(table)
                overview.sizes[table] += manifest.size(table)
            if (lag := lag_of(state, registry.stage_graphs.get(collection), collection, table)) and lag.is_fault:
                overview.lagging.setdefault(table, []).append(collection)
        its_format = registry.format_of.get(collection)
        ingested = next((manifest for manifest in state.manifests(collection).values() if manifest.holds), None)
        for split, notes in notes_in(state.manifest_of(collection, its_format.graphs.name) if its_format else ingested):
            if notes.held:
                overview.source_files.setdefault(collection, Counter())[split] += len(notes.held)
            overview.losses += [each.report(state.lake, collection, split) for each in notes.quarantines]
        overview.rejections[collection] = rejections_in(state, collection)
    overview.orphans = {
        table: f"{table} lags in {', '.join(collections)}, and its plugin is not loaded. "
        f"Run with --plugin FILE_OR_MODULE, or remove the table with: graphlake forget --table {table}"
        for table, collections in overview.lagging.items()
        if table not in declared
    }
    used = _tables_of(registry, overview.source_files.keys() & registry.collections)
    overview.unused = {table for table in declared if table not in used and not overview.rows[table]}
    return overview


def _tables_of(registry: Registry, collections: set[str]) -> set[str]:
    """Name the tables of these collections, but not those that only the files of an absent format would fill."""
    written = {table for collection in collections for table in registry.stage_graphs[collection].table_names}
    visits = (each.visit for each in registry.formats if each.visit and collections.isdisjoint(each.collections))
    return written - {t.name for visit in visits for t in visit.writes}
