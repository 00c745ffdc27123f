"""The modules that a file holds, as protos that are not checked yet, whichever container the file is."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, NamedTuple

import xxhash

from graphlake.errors import BadFileError
from graphlake.xla.containers import Container, for_jaxlib, language_of
from graphlake.xla.counting import parse_within_limit
from graphlake.xla.graph_logs import LoggedGraph, logged_graphs
from graphlake.xla.headers import stated_devices, stated_name
from graphlake.xla.limits import MAX_FILE_BYTES, MAX_PART_NAME
from graphlake.xla.schema import Message, message_class
from graphlake.xla.text import proto_of_text
from graphlake.xla.traces import ProfilerTrace

_NUMBERED_NAME = re.compile(r"(.+)\((\d{1,20})\)")
_UNFIT_FOR_AN_ID = re.compile(r"[^\w.-]", re.ASCII)
_OWN_FORMATS_OF_TORCH_XLA = {b"IR {": "text", b"digraph ": "dot"}


@dataclass(frozen=True)
class ModuleEntry:
    """A module's proto, and what its file says about it."""

    proto: Message
    tuning: Message = field(default_factory=lambda: message_class("ModuleTuningData")())
    """It is empty unless the file is the dataset's."""
    buffer_assignment: Message | None = None
    stated_devices: int | None = None


class Part(NamedTuple):
    """A module of a trace or a log. It is read by itself, so that its faults do not cost the other modules."""

    name: str
    """The last part of the graph's id. It has no slash, and ends in brackets that tell it from its namesakes."""
    read: Callable[[], ModuleEntry]
    """Raises BadFileError."""


def entries_of(content: IO[bytes], container: Container | None) -> list[ModuleEntry]:
    """The modules of a file that is read whole. Raises BadFileError."""
    match container:
        case Container.MODULE:
            return [ModuleEntry(parse_within_limit(container.value, content.read()))]
        case Container.HLO_PROTO:
            return [_entry_of_hlo_proto(content.read())]
        case Container.MODULE_TUNING:
            tuning = parse_within_limit(container.value, content.read())
            return [ModuleEntry(tuning.module, tuning)]
        case Container.TUNING:
            return [
                ModuleEntry(tuning.module, tuning)
                for tuning in parse_within_limit(container.value, content.read()).modules
            ]
        case Container.HLO_TEXT | Container.STABLEHLO:
            return [_entry_of_text(for_jaxlib(content.read()), container)]
        case Container.SNAPSHOT:
            raise BadFileError("it is a snapshot of one call; give the module's .hlo.pb from the same dump")
    raise BadFileError("it is damaged or cut short, or no XLA module: it does not start like a proto, HLO or StableHLO")


def parts_of_trace(content: IO[bytes]) -> list[Part]:
    """In the order of their names, since the trace's own order is that of a hash map. Raises BadFileError."""
    trace = ProfilerTrace(content)
    if trace.may_have_lost_modules():
        raise BadFileError("it is a profiler's trace that is cut short or damaged before the end of its modules")
    modules = list(trace.modules())
    size = sum(module.proto.end - module.proto.start for module in modules)
    if size > MAX_FILE_BYTES:
        raise BadFileError(f"its modules have {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
    namesakes: dict[tuple[str, str], set[bytes]] = defaultdict(set)
    for module in modules:
        numbered = _NUMBERED_NAME.fullmatch(module.name)
        name, number = numbered.groups() if numbered else (module.name, "")
        namesakes[_fit_for_an_id(name), number].add(trace.content_of(module))
    parts = []
    for (name, number), protos in namesakes.items():
        for proto in protos:
            key = number if number and len(protos) == 1 else xxhash.xxh3_64_hexdigest(proto)
            parts.append(Part(f"{name}({key})", partial(_entry_of_hlo_proto, proto)))
    return sorted(parts, key=lambda part: part.name)


def parts_of_log(content: IO[bytes]) -> list[Part]:
    """In the order in which they first ran. Raises BadFileError."""
    graphs = logged_graphs(content)
    if not graphs:
        raise BadFileError("it is a log of torch_xla that is cut short before its first graph")
    return [
        Part(f"{_fit_for_an_id(stated_name(graph.text))}({graph.key})", partial(_entry_of_logged_graph, graph))
        for graph in graphs
    ]


def _fit_for_an_id(name: str) -> str:
    """An id becomes a path when the graph is exported."""
    return _UNFIT_FOR_AN_ID.sub("_", name[:MAX_PART_NAME]) or "module"


def _entry_of_hlo_proto(content: bytes) -> ModuleEntry:
    """A module that is not compiled yet may have an assignment too, but an empty one."""
    proto = parse_within_limit("HloProto", content)
    assignment = proto.buffer_assignment
    return ModuleEntry(proto.module, buffer_assignment=assignment if assignment.allocations else None)


def _entry_of_text(text: bytes, container: Container) -> ModuleEntry:
    return ModuleEntry(proto_of_text(text, container), stated_devices=stated_devices(text, container))


def _entry_of_logged_graph(graph: LoggedGraph) -> ModuleEntry:
    for start, name in _OWN_FORMATS_OF_TORCH_XLA.items():
        if graph.text.startswith(start):
            raise BadFileError(
                f"it is in torch_xla's own format {name!r}, which is not HLO. "
                "Set XLA_SAVE_TENSORS_FMT=hlo, and run the program again with a new XLA_SAVE_TENSORS_FILE"
            )
    language = language_of(graph.text)
    if not language:
        raise BadFileError("it is cut short or damaged: it does not start like HLO or StableHLO")
    entry = _entry_of_text(graph.text, language)
    # torch_xla prints a graph from its proto, which has lost the number of devices. So the header's 1 means nothing.
    return replace(entry, stated_devices=None) if entry.stated_devices == 1 else entry
