"""Telling apart different files that would have the same id, such as those of `before/dump/` and `after/dump/`.

A format may offer longer ids for a file, each with one more of its folders. A file gets the shortest that it shares
with no file of other content. Files that still share an id are therefore equal copies, and only one of them is read.

An id grows when another file collides with it, and its rows follow it. It never shrinks, so that a file that comes and
goes renames nothing. The files that the lake knows count for collisions whether or not this scan saw them.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache

from msgspec.structs import replace

from graphlake.sources.catalog import CollectionFiles, SourceFile
from graphlake.sources.scan import Scan
from graphlake.storage import is_url, storage_for

PossibleIds = Callable[[str], Sequence[str]]
"""Gives the ids that the file at a path may have.

The first is the one that its finder gives. Each later one has one more folder in front, and the last, its *full id*,
has the whole path.
"""


class IdChooser:
    """Chooses the ids of one collection's files, before they are reconciled."""

    def __init__(self, scan: Scan, possible_ids: PossibleIds, allow_delete: bool) -> None:
        self._scan, self._allow_delete = scan, allow_delete
        self._possible_ids, self._names_in = cache(possible_ids), cache(_names_in)

    def with_chosen_ids(self, files: CollectionFiles) -> CollectionFiles:
        """Return the same files under their chosen ids. The catalog's `copies` are all that may turn out to be one."""
        catalog, held = files.catalog, files.held
        found_paths = {file.path for file in files.found}
        unseen_copies = [file for file in catalog.copies if self._is_out_of_sight(file, found_paths)]
        # A copy in a source that this run leaves out may need rows of its own from now on.
        found = [*files.found, *filter(self._can_be_read, unseen_copies)]
        full_ids = {self._full_id(file) for file in found}
        staying = [file for file in catalog.files if self._has_real_path(file)]
        staying = [file for file in staying if self._full_id(file) in full_ids or self._stays(file, file.key in held)]

        known = [*(file for file in staying if file.key in held), *catalog.copies]
        moves = self._moves_with_their_source(known, files.found)
        successors = {file.key: replace(moves.get(file.path, file), graph_id=file.graph_id) for file in staying}
        ids = self._choose_ids([*successors.values(), *found])

        def renamed(file: SourceFile) -> SourceFile:
            return replace(file, graph_id=ids[self._full_id(file)])

        successors = {key: renamed(file) for key, file in successors.items()}
        former_keys = {file.key: key for key, file in successors.items() if file.key != key and key in held}
        new_held = {key: held[key] for key in held.keys() - set(former_keys.values())}
        new_held |= {key: held[former] for key, former in former_keys.items()}
        # A run that was killed leaves a renamed file in the catalog twice. The entry that can be opened wins.
        new_files = {file.key: file for file in catalog.files if file.key not in successors}
        new_files |= {file.key: file for file in sorted(successors.values(), key=lambda file: bool(file.blob.file))}
        found = list(map(renamed, found))
        unseen = [file for file in (*staying, *unseen_copies) if self._is_out_of_sight(file, found_paths)]
        copies = {file.path: file for file in (*unseen, *found) if file.path not in moves}
        new_catalog = replace(catalog, files=list(new_files.values()), copies=list(copies.values()))
        return CollectionFiles(new_catalog, new_held, found, {key: old[1] for key, old in former_keys.items()})

    def _choose_ids(self, files: list[SourceFile]) -> dict[str, str]:
        """Return each file's id, by its full id. Of two entries for one file, the later has its present content."""
        versions = {self._full_id(file): file.version for file in files if file.version}
        versions_at: dict[str, set[str | None]] = defaultdict(set)
        outgrown: set[str] = set()
        for file in files:
            options = self._possible_ids(file.path)
            outgrown.update(options[: file.graph_id.count("/") - options[0].count("/")])
            version = versions.get(options[-1])
            for option in options:
                versions_at[option].add(version)
        return {
            options[-1]: next(
                (id_ for id_ in options if id_ not in outgrown and len(versions_at[id_]) == 1), options[-1]
            )
            for options in (self._possible_ids(file.path) for file in files)
        }

    def _moves_with_their_source(self, known: list[SourceFile], found: list[SourceFile]) -> dict[str, SourceFile]:
        """Find the folders that have moved with their source. Returns each file's successor, by its old path.

        Such a source is away, so its files never count as departed. Two dumps have many equal files, so a folder has
        moved only if every one of its files has turned up in one new folder.
        """
        known_paths, found_paths = ({file.path for file in files} for files in (known, found))
        arrivals: dict[tuple[str, str], dict[str, SourceFile]] = defaultdict(dict)
        for file in found:
            if file.path not in known_paths:
                arrivals[self._short_id(file), file.version][posixpath.dirname(file.path)] = file
        if not arrivals:
            return {}
        by_folder = defaultdict(list)
        for file in known:
            if self._is_out_of_sight(file, found_paths):
                by_folder[posixpath.dirname(file.path)].append(file)
        moves: dict[str, SourceFile] = {}
        taken: set[str] = set()
        for folder, files in sorted(by_folder.items()):
            equals = [arrivals[self._short_id(file), file.version] for file in files]
            if (targets := set(equals[0]).intersection(*equals) - taken) and not any(map(self._is_there, files)):
                taken.add(target := _most_alike(folder, targets))
                moves |= {file.path: equal[target] for file, equal in zip(files, equals, strict=True)}
        return moves

    def _stays(self, file: SourceFile, has_rows: bool) -> bool:
        """Return whether a file that was not found will still be in the catalog after this run."""
        is_deleted = self._allow_delete and self._scan.would_have_found(file.path)
        is_replaced = file.path in self._scan.superseded
        return not self._scan.is_gone(file.path) or (has_rows and not is_deleted and not is_replaced)

    def _is_out_of_sight(self, file: SourceFile, found_paths: Set[str]) -> bool:
        return file.path not in found_paths and not self._scan.is_gone(file.path)

    def _can_be_read(self, file: SourceFile) -> bool:
        return self._scan.is_followed(file.path) and self._is_there(file)

    def _is_there(self, file: SourceFile) -> bool:
        folder, name = posixpath.split(file.blob.file or file.path)
        return name in self._names_in(folder)

    @staticmethod
    def _has_real_path(file: SourceFile) -> bool:
        """A lake that has lost both a file's path and its catalog makes one up, which must not shape any id."""
        return posixpath.isabs(file.path) or is_url(file.path)

    def _short_id(self, file: SourceFile) -> str:
        return self._possible_ids(file.path)[0]

    def _full_id(self, file: SourceFile) -> str:
        return self._possible_ids(file.path)[-1]


def _names_in(folder: str) -> Set[str]:
    try:
        return set(storage_for(folder).children(folder))
    except OSError:
        return set()


def _most_alike(folder: str, others: Iterable[str]) -> str:
    """Return the one whose path ends in the most parts of the folder's."""
    parts = folder.split("/")[::-1]
    return max(sorted(others), key=lambda other: list(map(str.__eq__, parts, other.split("/")[::-1])))
