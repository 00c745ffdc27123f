"""Scanning the sources: which files are there now, and in which collection each belongs.

A file that a scan does not find is not always gone. Its source may be away or left out of this run, or its folder may
be unreadable. A `Scan` therefore also records where it looked, and what it could not see there.
"""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Sequence

from graphlake.lake.folder import LakeFolder
from graphlake.lake.settings import Source
from graphlake.sources.archives import ArchiveListing, list_archive
from graphlake.sources.blob import Blob
from graphlake.sources.catalog import Rejection, SourceFile
from graphlake.sources.finder import BeforeReading, Finder, Search, is_junk
from graphlake.sources.skipping import UNREAD_MODELS, packed_suffixes, skip_warnings
from graphlake.storage import is_under, storage_for
from graphlake.storage.base import FileInfo
from graphlake.util.digest import digest_of
from graphlake.util.text import is_unicode, printable

_log = logging.getLogger(__name__)


class Scan:
    """What the formats' finders made of the sources, at one moment. `scan_sources` makes it."""

    def __init__(self, finders: Sequence[Finder], sources: Sequence[Source]) -> None:
        self._finders, self._sources = finders, sources
        self._packed = packed_suffixes(suffix for finder in finders for suffix in finder.suffixes)
        self.roots: list[str] = []
        """The sources that were there to scan, innermost first."""
        self.files: dict[str, list[SourceFile]] = defaultdict(list)
        """The files that were found, by collection."""
        self.refused: dict[str, list[Rejection]] = defaultdict(list)
        """The files that were rejected before any ingest, by collection."""
        self.unknown: set[str] = set()
        """Files and folders that are there but say nothing yet, because they are unreadable or still being written."""
        self.skipped: dict[str, str] = {}
        """Why each file that looks like data is not read, by its path."""
        self.superseded: set[str] = set()
        """Files that are there, but are not read because a better file stands for them. Their rows go."""
        self.errors: dict[str, str] = {}
        """What is wrong with each source that is missing, out of reach or empty."""
        self._empty: list[str] = []
        """The sources that hold nothing. A disk that is not mounted looks like that, so their rows stay."""
        self.warnings: list[str] = []
        self.on_disk: dict[str, FileInfo] = {}
        self.unread: dict[str, tuple[str, ...]] = {}
        """The files that this scan was not allowed to read, each with its possible collections. None means any."""

    def has(self, collection: str) -> bool:
        return bool(self.files[collection] or self.refused[collection])

    def root_of(self, path: str) -> str | None:
        """Return the innermost scanned source that holds a path, if any does."""
        return next((root for root in self.roots if is_under(path, root)), None)

    def is_followed(self, path: str) -> bool:
        """Return whether a path lies in one of the lake's sources, scanned or not."""
        return any(is_under(path, source.path) for source in self._sources)

    def would_have_found(self, path: str) -> bool:
        """Return whether the scan would have found a file at this path, had one been there."""
        return self.root_of(path) is not None and self._is_known(path)

    def is_gone(self, path: str) -> bool:
        """Return whether a file that was not found is gone, surely enough to take its rejection back."""
        is_in_sight = any(is_under(path, root) for root in (*self.roots, *self._empty))
        return path in self.errors or (is_in_sight and self._is_known(path))

    def _is_known(self, path: str) -> bool:
        while path not in self.unknown:
            path, _, name = path.rpartition("/")
            if not name:
                return True
        return False

    def add_source(self, search: Search) -> None:
        """List one source, and let each finder claim its files. Inner sources must be added first."""
        root = search.root
        if error := self._list(search):
            self.errors[root] = f"The source {root} {error}."
            self.unknown.add(root)  # A source around it must not take its files for deleted.
            return
        self._open_archives(search)
        paths = set(search.blobs)
        self.unread |= dict.fromkeys(search.unread, ())
        for finder in self._finders:
            finder.find(search)
            for path in search.unread - self.unread.keys():
                self.unread[path] = finder.collections_of(path) if path in paths else ()
        self._take_findings(search, paths)
        if search.in_inner_sources or search.found or search.refused or search.growing or search.unread:
            self.roots.append(root)
            return
        self._empty.append(root)
        if any(is_under(path, root) for path in self.skipped):
            self.errors[root] = f"The source {root} holds only files that are skipped."
        else:
            kinds = " or ".join(map(str, self._finders))
            self.errors[root] = f"The source {root} holds no {kinds}, loose or in archives."

    def _list(self, search: Search) -> str | None:
        """Fill `search.on_disk`. Return what is wrong with the source as a whole, if anything is."""
        storage = storage_for(search.root)
        try:
            if not storage.exists(search.root):
                return "does not exist"
            listing = storage.walk(search.root, is_junk, self._role_of)
        except OSError as error:
            return f"is out of reach ({error.strerror or error})"
        for path, cause in listing.unreadable.items():
            if not self._refuse(search, path, f"it cannot be read: {cause}"):
                self.unknown.add(path)
                self.warnings.append(f"{path} cannot be read ({cause}); what came from it is kept.")
        for path, info in listing.files.items():
            if self.root_of(path):
                search.in_inner_sources.append(path)
            elif is_unicode(path):
                search.on_disk[path] = info
            else:
                self._refuse(search, path, "its name is not valid UTF-8; rename it")
        return None

    def _open_archives(self, search: Search) -> None:
        """Fill `search.blobs` with the loose files and with the members of archives."""
        archives = {path for path in search.on_disk if path.lower().endswith(self._packed)}
        search.blobs |= {path: Blob(path, info.size) for path, info in search.on_disk.items() if path not in archives}
        search.growing |= search.settling(archives)
        topic = "archives-" + digest_of([finder.collection for finder in self._finders])
        listings, failed = search.recall(
            topic, sorted(archives), lambda path: list_archive(path, self._packed, self._role_of), ArchiveListing
        )
        for path, cause in failed.items():
            self._refuse(search, path, f"it cannot be read: {cause}")
        for path, listing in listings.items():
            search.blobs |= listing.blobs
            self.unknown |= listing.skipped.keys()
            self.skipped |= listing.skipped
            if listing.damage:
                self._refuse(search, path, listing.damage)

    def _take_findings(self, search: Search, paths: set[str]) -> None:
        """Add what the finders made of a source's `paths`."""
        self.on_disk |= search.on_disk
        for collection, file in search.found:
            self.files[collection].append(file)
        for collection, rejection in search.refused:
            self.refused[collection].append(rejection)
        found = {file.path for _, file in search.found}
        refused = {rejection.source_path for _, rejection in search.refused}
        # A finder may need a file's neighbours to know it, as a request needs its model.
        busy_folders = set(map(posixpath.dirname, search.undecided | search.growing))
        waiting = {path for path in paths if posixpath.dirname(search.blobs[path].file) in busy_folders}
        # Any other file that no finder explains holds no graphs now, and is missing if the lake has rows of it.
        self.unknown |= ((found | refused | waiting) - search.explained.keys()) | search.growing | search.unread
        self.skipped |= {path: why for path, why in search.explained.items() if why}
        self.superseded |= {path for path, why in search.explained.items() if not why} - found
        for path in search.blobs.keys() - found - search.explained.keys():
            cause = next((cause for ending, cause in UNREAD_MODELS.items() if path.lower().endswith(ending)), None)
            if cause and not any(finder.claims(path) for finder in self._finders):
                self.skipped[path] = cause

    def _role_of(self, folder: str) -> tuple[Hashable, ...]:
        return tuple(finder.role_of(folder) for finder in self._finders)

    def _refuse(self, search: Search, path: str, cause: str) -> bool:
        """Reject a file if it looks like data, and return whether it does. An archive goes to the first format."""
        for finder in self._finders:
            if finder.claims(path) or path.lower().endswith(self._packed):
                collection, split = finder.place_of(search, posixpath.dirname(path))
                search.refused.append(
                    (collection, Rejection(path if is_unicode(path) else printable(path), split, cause))
                )
                return True
        return False


def scan_sources(
    lake: LakeFolder | None,
    sources: Sequence[Source],
    finders: Sequence[Finder],
    settle_seconds: float,
    may_read: bool = True,
    before_reading: BeforeReading = lambda files, size: None,
    other_sources: Sequence[Source] = (),
) -> Scan:
    """Find the files of some sources. A source that is away is no error here, but is listed in `Scan.errors`.

    Args:
        lake: The lake that caches what is learnt of each file, or None for no cache.
        sources: The sources to scan.
        finders: One for each format.
        settle_seconds: A file that was modified this recently may still be growing, and is left as the lake has it.
        may_read: Whether new and changed files are read. Otherwise they are listed in `Scan.unread`.
        before_reading: Is told how many files are about to be read, and their bytes.
        other_sources: The lake's sources that are not scanned. One around a scanned source may name its split.
    """
    followed = (*sources, *other_sources)
    scan = Scan(finders, followed)
    for source in sorted(sources, key=lambda source: -len(source.path)):
        memo_prefix = lake.private(f"cache/sources/{digest_of(source.path)}") if lake else None
        outermost = min((each.path for each in followed if each.covers(source)), key=len)
        search = Search(source, outermost, memo_prefix, settle_seconds, may_read, before_reading)
        scan.add_source(search)
        _log.info("Scanned %s: %d files, of which %d hold graphs.", source.path, len(search.blobs), len(search.found))
    scan.warnings += skip_warnings(scan.skipped)
    return scan
