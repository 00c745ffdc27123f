"""The graphs that a file holds, whichever container it is."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from graphlake.errors import BadFileError
from graphlake.hlo.collections import TPU_COLLECTIONS, XLA_PROGRAMS
from graphlake.sources.catalog import SourceFile, SourceUnavailableError
from graphlake.util.stand_ins import HEAD_BYTES, refuse_stand_in
from graphlake.util.text import counted, listed
from graphlake.xla.containers import READ_IN_PARTS, Container, outline_of
from graphlake.xla.counting import check_instructions, num_instructions
from graphlake.xla.entries import ModuleEntry, Part, entries_of, parts_of_log, parts_of_trace
from graphlake.xla.limits import MAX_FILE_BYTES
from graphlake.xla.linking import module_of
from graphlake.xla.module import Module
from graphlake.xla.runs import LayoutRuns, TileRuns, layout_runs, tile_runs, why_no_tile_graph
from graphlake.xla.shapes import check_shapes

_log = logging.getLogger(__name__)

_MOST_NAMES_SHOWN = 3


@dataclass(frozen=True)
class XlaGraph:
    """A module that has been checked, under its id in the lake."""

    graph_id: str
    module: Module
    runs: LayoutRuns | TileRuns | None
    """None for a program."""


def graphs_in(source: SourceFile, collection: str) -> tuple[list[XlaGraph], list[str]]:
    """At least one graph, and warnings. Raises BadFileError."""
    if source.blob.size > MAX_FILE_BYTES and not _is_read_in_parts(source):
        raise BadFileError(f"it has {source.blob.size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
    with source.open() as content:
        refuse_stand_in(content.read(HEAD_BYTES))
        container = outline_of(content).container
        content.seek(0)
        if container in READ_IN_PARTS:
            parts = parts_of_trace(content) if container is Container.TRACE else parts_of_log(content)
            graphs, warnings = _graphs_of_parts(source.graph_id, parts)
        else:
            graphs, warnings = _graphs_of_entries(source.graph_id, entries_of(content, container), collection)
    if not graphs:
        raise BadFileError(f"no graph remains: {'; '.join(warnings)}")
    _log.debug("%s holds %s.", source.path, counted(len(graphs), "module"))
    return graphs, warnings


def _is_read_in_parts(source: SourceFile) -> bool:
    """This looks at the start of the file, whereas `source.open` reads all of it to check its fingerprint."""
    try:
        with source.blob.open() as content:
            return outline_of(content).container in READ_IN_PARTS
    except OSError as error:
        raise SourceUnavailableError.of(error) from error


def _graphs_of_entries(file_id: str, entries: list[ModuleEntry], collection: str) -> tuple[list[XlaGraph], list[str]]:
    check_instructions(sum(num_instructions(entry.proto) for entry in entries))
    graphs: dict[str, XlaGraph] = {}
    left_out: Counter[str] = Counter()
    for entry in entries:
        tuning = entry.tuning
        graph_id = file_id if len(entries) == 1 else f"{file_id}/{tuning.fingerprint:016x}"
        if graph_id in graphs:
            left_out["it has the fingerprint of an earlier one"] += 1
        elif TPU_COLLECTIONS.get(collection) == "tile" and (why := why_no_tile_graph(tuning.runs)):
            left_out[why] += 1
        else:
            try:
                graphs[graph_id] = _graph(graph_id, entry, collection)
            except BadFileError as error:
                if len(entries) == 1:
                    raise
                raise BadFileError(f"of its module {tuning.fingerprint:016x}: {error}") from None
    warnings = [f"left out {counted(count, 'module')}, each because {why}" for why, count in left_out.items()]
    return list(graphs.values()), warnings


def _graphs_of_parts(file_id: str, parts: list[Part]) -> tuple[list[XlaGraph], list[str]]:
    """A module that cannot be read is left out with a warning. The last one of a growing log is often unfinished."""
    graphs: list[XlaGraph] = []
    names_by_cause: dict[str, list[str]] = defaultdict(list)
    count = 0
    for part in parts:
        try:
            graphs.append(_graph(f"{file_id}/{part.name}", part.read(), XLA_PROGRAMS))
        except BadFileError as error:
            names_by_cause[str(error)].append(part.name)
        else:
            count += graphs[-1].module.num_nodes
            check_instructions(count)
    warnings = [f"left out {listed(names, _MOST_NAMES_SHOWN)}, because {why}" for why, names in names_by_cause.items()]
    return graphs, warnings


def _graph(graph_id: str, entry: ModuleEntry, collection: str) -> XlaGraph:
    tuning = entry.tuning
    nodes = np.array(tuning.configurable_nodes[:], np.int64)
    module = replace(
        module_of(entry.proto),
        configurable=nodes if len(nodes) or collection != XLA_PROGRAMS else None,
        buffer_assignment=entry.buffer_assignment,
        stated_devices=entry.stated_devices,
    )
    check_shapes(module)
    if len(outside := nodes[(nodes < 0) | (nodes >= module.num_nodes)]):
        raise BadFileError(f"it is damaged: it configures node {outside[0]}, but has {module.num_nodes:,} nodes")
    if collection == XLA_PROGRAMS:
        return XlaGraph(graph_id, module, None)
    runs = tile_runs(tuning.runs) if TPU_COLLECTIONS[collection] == "tile" else layout_runs(tuning.runs, nodes)
    return XlaGraph(graph_id, module, runs)
