"""Bringing a collection's catalog up to date with a scan, deleting cautiously."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from graphlake.lake.settings import Source
from graphlake.sources.catalog import Catalog, Rejection, SourceFile
from graphlake.sources.scan import Scan
from graphlake.storage import is_under, storage_for
from graphlake.text import counted

Key = tuple[str, str]


@dataclass(frozen=True)
class Reconciler:
    scan: Scan
    remembered: Sequence[Source]
    allow_delete: bool

    def reconcile(self, collection: str, old: Catalog, has_rows: Container[Key]) -> tuple[Catalog, list[str]]:
        """The new catalog, and warnings."""
        candidates: dict[Key, list[SourceFile]] = defaultdict(list)
        for file in sorted(self.scan.files[collection], key=lambda file: file.path):
            candidates[file.key].append(file)
        files = {file.key: file for file in old.files}
        seen = {file.path for found in self.scan.files.values() for file in found}
        gone, warnings = self._gone(
            collection, [file for file in old.files if file.key not in candidates], seen, has_rows
        )
        for file in gone:
            del files[file.key]

        seen |= {rejection.source_path for refused in self.scan.refused.values() for rejection in refused}
        refused = [
            r for r in old.refused if r.source_path not in seen and not self.scan.would_have_found(r.source_path)
        ]
        refused += self.scan.refused[collection]
        for key, found in candidates.items():
            if holder := self._holder(files.get(key), found):
                files[key] = holder
            refused += self._clashes(collection, holder, found)
        return Catalog([files[key] for key in sorted(files)], sorted(set(refused))), warnings

    def _gone(
        self, collection: str, unmatched: list[SourceFile], seen: set[str], has_rows: Container[Key]
    ) -> tuple[list[SourceFile], list[str]]:
        missing = [file for file in unmatched if self.scan.would_have_found(file.path)]
        if not missing:
            return [], []
        living_splits = {(self.scan.root_of(file.path), file.split) for file in self.scan.files[collection]}
        gone = []
        vanished: dict[tuple[str | None, str], int] = defaultdict(int)
        for file in missing:
            place = (self.scan.root_of(file.path), file.split)
            # A file that is still seen has merely moved to another key.
            if self.allow_delete or place in living_splits or file.path in seen or file.key not in has_rows:
                gone.append(file)
            else:
                vanished[place] += 1
        return gone, [
            f"All of {collection}/{split} has vanished from {root}. "
            f"Keeping its {counted(count, 'graph')}; run with --allow-delete to remove them."
            for (root, split), count in vanished.items()
        ]

    def _holder(self, incumbent: SourceFile | None, found: list[SourceFile]) -> SourceFile | None:
        """The file that gets a key: the one that has it while it exists, else a newcomer without rivals."""
        if incumbent:
            if same := next((file for file in found if file.path == incumbent.path), None):
                return same
            if not self.scan.would_have_found(incumbent.path) and self._is_still_offered(incumbent):
                return incumbent
        return None if any(self._are_rivals(found[0], other) for other in found[1:]) else found[0]

    def _is_still_offered(self, file: SourceFile) -> bool:
        is_remembered = any(is_under(file.path, source.path) for source in self.remembered)
        return is_remembered and storage_for(file.blob.file).exists(file.blob.file)

    def _are_rivals(self, first: SourceFile, second: SourceFile) -> bool:
        """Not if they are one file under two names, or equal copies in two sources."""
        if first is second:
            return False
        if first.version != second.version:
            return True
        first_real, second_real = (storage_for(file.path).resolve(file.path) for file in (first, second))
        return first_real != second_real and self.scan.root_of(first.path) == self.scan.root_of(second.path)

    def _clashes(self, collection: str, holder: SourceFile | None, found: list[SourceFile]) -> list[Rejection]:
        clashes = []
        for file in found:
            if rivals := [other.path for other in ([holder] if holder else found) if self._are_rivals(file, other)]:
                cause = (
                    f"{file.path} and {' and '.join(rivals)} are both {collection}/{file.split}/{file.graph_id}; "
                    "rename or remove one"
                )
                clashes.append(Rejection(file.path, file.split, cause))
        return clashes
