"""Listing the members of tar and zip files, which are then read in place. Links between members are followed."""

import errno
import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Hashable
from typing import IO

import msgspec

from graphlake.errors import BadFileError
from graphlake.sources.blob import Blob
from graphlake.sources.finder import is_junk
from graphlake.sources.skipping import how_to_unpack
from graphlake.storage import storage_for
from graphlake.storage.base import FileInfo
from graphlake.storage.zips import MemberStream, zip_members
from graphlake.util.stand_ins import HEAD_BYTES, refuse_stand_in
from graphlake.util.text import is_unicode, printable

Role = Callable[[str], tuple[Hashable, ...]]
_Files = dict[str, Blob | None]
"""An archive's files, by name. A sparse one is None. Of two with one name, the later counts."""
_Links = dict[str, str]
"""The target of each link in an archive, by the link's name."""

# gzip, bzip2, xz and zstd, which downloads sometimes have under the name of a plain tar file.
_COMPRESSED_HEAD = re.compile(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd")
_END_OF_ARCHIVE_NAME = re.compile(r"\.(tar|zip)(?=/)", re.IGNORECASE)
_MOST_HOPS = 40
_LONGEST_LINK = 4096


class ArchiveListing(msgspec.Struct, frozen=True, array_like=True):
    """The members of one archive, by paths that continue the archive's own."""

    blobs: dict[str, Blob] = {}
    skipped: dict[str, str] = {}
    """Why each member that may be data is not read."""
    damage: str | None = None
    """What is wrong with the archive, if it could not be listed to its end."""


def list_archive(path: str, packed: tuple[str, ...], role_of: Role) -> ArchiveListing:
    """List a tar or zip file. Any other kind of archive is listed as skipped, with the command that unpacks it.

    Args:
        path: The archive.
        packed: The suffixes of members that are archives themselves, and so are skipped.
        role_of: What a folder's path says of its files. A link to a folder is followed only to give it a new role.

    Raises:
        OSError: The file cannot be read.
    """
    files: _Files = {}
    links: _Links = {}
    is_tar, is_zip, damage = path.lower().endswith(".tar"), path.lower().endswith(".zip"), None
    with storage_for(path).open(path) as file:
        try:
            refuse_stand_in(head := file.read(HEAD_BYTES))
            if not is_zip and (not is_tar or _COMPRESSED_HEAD.match(head)):
                return ArchiveListing({}, {path: f"it is compressed in a way that is not read; {how_to_unpack(path)}"})
            (_list_tar if is_tar else _list_zip)(path, file, files, links)
        except BadFileError as error:
            if not (is_tar or is_zip):
                return ArchiveListing({}, {path: str(error)})
            damage = str(error)
    _follow_links(files, links, role_of)
    why = {name: f"it is a link to {printable(to)}, which is not in the archive" for name, to in links.items()}
    for name, blob in files.items():
        if blob is None or name.lower().endswith(packed):
            kind = "an archive inside an archive" if blob else "stored as a sparse file"
            why[name] = f"it is {kind}; {how_to_unpack(path)}"
    names = (name for name in (*files, *why) if not any(map(is_junk, name.split("/"))))
    shown = {name: f"{path}/{name if is_unicode(name) else printable(name)}" for name in names}
    blobs = {shown[name]: blob for name, blob in files.items() if blob and name in shown and name not in why}
    return ArchiveListing(blobs, {shown[name]: why[name] for name in why if name in shown}, damage)


def blob_at(path: str) -> Blob:
    """Find a file without a scan, also by a path that continues an archive's. Raises OSError or BadFileError."""
    for end in _END_OF_ARCHIVE_NAME.finditer(path):
        if file_at(archive := path[: end.end()]):
            # Each folder gets a role of its own, so that every name that a link gives a member is listed.
            listing = list_archive(archive, (), lambda folder: (folder,))
            if path in listing.blobs:
                return listing.blobs[path]
            if listing.damage:
                raise BadFileError(f"{archive}: {listing.damage}")
            raise FileNotFoundError(errno.ENOENT, "The archive has no such member", path)
    if info := file_at(path):
        return Blob(path, info.size)
    raise FileNotFoundError(errno.ENOENT, "No such file", path)


def file_at(path: str) -> FileInfo | None:
    """Describe the file at a path. Return None for a folder, or if nothing is there. Raises BadFileError."""
    listing = storage_for(path).walk(path, skip=lambda name: True)
    if cause := listing.unreadable.get(path):
        raise BadFileError(cause)
    return listing.files.get(path)


def _list_zip(path: str, file: IO[bytes], files: _Files, links: _Links) -> None:
    for member in zip_members(file):
        if member.is_link and member.size <= _LONGEST_LINK:
            links[_plain(member.name)] = os.fsdecode(MemberStream(file, member).read(member.size))
        elif not member.name.endswith("/"):
            files[_plain(member.name)] = Blob(path, member.size, zip_member=member)


def _list_tar(path: str, file: IO[bytes], files: _Files, links: _Links) -> None:
    damaged = BadFileError("it is not a plain tar file, or it is truncated; copy or download it again")
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                name = _plain(member.name)
                # tar stores the second of two hard-linked files as a reference to the first.
                if member.islnk() and _plain(member.linkname) in files:
                    files[name] = files[_plain(member.linkname)]
                elif member.islnk() or member.issym():
                    links[name] = member.linkname
                elif member.isfile():
                    blob = Blob(path, member.size, tar_offset=member.offset_data)
                    files[name] = None if member.issparse() else blob
            file.seek(archive.offset)
    except tarfile.TarError as error:
        raise damaged from error
    # tarfile takes a cut or damaged header for the archive's end, which would look like deleted files.
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise damaged


def _plain(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _follow_links(files: _Files, links: _Links, role_of: Role) -> None:
    """Add to `files` the names that links give them. Only the links that lead to no member stay in `links`."""
    targets = {name: target for name in links if (target := _resolved(name, links)) is not None}
    for name, target in targets.items():
        if target in files:
            files[name] = files[target]
            del links[name]
    names = list(files)
    for link in [link for link in targets if link in links]:
        folder = posixpath.join(targets[link], "")
        for name in (name for name in names if name.startswith(folder)):
            alias = f"{link}/{name.removeprefix(folder)}"
            links.pop(link, None)
            # The file is read under its own name anyway, so another matters only if it puts it in another place.
            role = role_of(posixpath.dirname(alias))
            if any(role) and role != role_of(posixpath.dirname(name)) and not link.startswith(folder):
                files[alias] = files[name]


def _resolved(name: str, links: dict[str, str]) -> str | None:
    """Return the name without links in it, or None if they go round in a circle or leave the archive."""
    done: list[str] = []
    todo, hops = name.split("/")[::-1], 0
    while todo:
        part = todo.pop()
        if part == "..":
            if not done:
                return None
            done.pop()
        elif (target := links.get("/".join([*done, part]))) is not None:
            if target.startswith("/") or (hops := hops + 1) > _MOST_HOPS:
                return None
            todo += target.split("/")[::-1]
        elif part not in ("", "."):
            done.append(part)
    return "/".join(done)
