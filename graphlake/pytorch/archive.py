"""Finding the program in a `.pt2` archive. Only JSON is read: the other members are weights and pickles."""

import json
import re
from collections.abc import Mapping
from typing import IO, NamedTuple, TypeVar

import msgspec

from graphlake.errors import BadFileError
from graphlake.pytorch.schema import ExportedProgram, GraphModule, PayloadConfig
from graphlake.sources.finder import is_junk
from graphlake.sources.skipping import HOW_TO_EXPORT
from graphlake.storage.zips import MemberStream, ZipMember, zip_members
from graphlake.util.text import listed

MAX_JSON_BYTES = 256 << 20
_SCHEMA_VERSIONS = range(5, 9)

# Up to torch 2.7, an archive is flat. Since then, its members lie under one folder of any name.
_PROGRAM = re.compile(r"(?P<top>(?:.*/)?)(?:models/(?P<name>[^/]+)|serialized_exported_program)\.json")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")

T = TypeVar("T")


class Archive(NamedTuple):
    """What graphlake reads of an archive."""

    module: GraphModule
    storages: Mapping[str, str]
    """The member that holds each weight, by the weight's name. It is known only where the archive has the data."""


def read_archive(file: IO[bytes]) -> Archive:
    """Read the one program of an archive. Raises BadFileError, which says what else the file is if that shows."""
    if _PICKLE.match(file.read(2)):
        raise BadFileError(f"it is a pickle, such as a checkpoint, and holds no graph; {HOW_TO_EXPORT}")
    members = {each.name: each for each in zip_members(file) if not any(map(is_junk, each.name.split("/")))}
    programs = [found for name in members if (found := _PROGRAM.fullmatch(name))]
    if not programs:
        raise BadFileError(f"{_what_else(list(members))}; {HOW_TO_EXPORT}")
    if len(programs) > 1:
        names = listed([found[0] for found in programs], 5)
        raise BadFileError(f"it holds several programs ({names}); save each by itself with torch.export.save")
    [found] = programs
    module, storages = _decoded(file, members[found[0]], ExportedProgram).graph_module, {}
    for kind in ("weights", "constants"):
        folder = f"{found['top']}data/{kind}"
        if config := members.get(f"{folder}/{found['name']}_{kind}_config.json"):
            for name, payload in _decoded(file, config, PayloadConfig).config.items():
                # Weights without data, as on the meta device, all name one empty member.
                if (member := members.get(f"{folder}/{payload.path_name}")) and member.size:
                    storages[name] = member.name
    return Archive(module, storages)


def _what_else(names: list[str]) -> str:
    if any("data/aotinductor/" in name for name in names):
        return "it is an AOTInductor package, which holds compiled code and no graph"
    if any(name.endswith("/constants.pkl") for name in names):
        return "it is a TorchScript file, which graphlake does not read"
    if any(name.endswith("/data.pkl") for name in names):
        return "it is a checkpoint of torch.save, which holds no graph"
    return "it is a zip file without an exported program"


def _decoded(file: IO[bytes], member: ZipMember, struct: type[T]) -> T:
    if member.size > MAX_JSON_BYTES:
        raise BadFileError(f"{member.name} has {member.size:,} bytes, which is over the limit of {MAX_JSON_BYTES:,}")
    try:
        # Earlier releases of torch write a bare `Infinity`, which only Python's own parser takes.
        content = json.loads(MemberStream(file, member).read(member.size))
        match content:
            case {"schema_version": {"major": int(major)}} if major not in _SCHEMA_VERSIONS:
                first, *_, last = _SCHEMA_VERSIONS
                raise BadFileError(f"it has version {major} of torch's schema, and graphlake reads {first} to {last}")
        return msgspec.convert(content, struct)
    except RecursionError:
        raise BadFileError(f"{member.name} is nested too deeply") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise BadFileError(f"{member.name} is not as torch writes it: {error}") from error
