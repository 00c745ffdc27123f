"""Finding `.npz` files, and telling the collection and split of each from its path or its arrays."""

import functools
import posixpath
from collections.abc import Hashable
from contextlib import suppress
from typing import IO

from graphlake.errors import BadFileError
from graphlake.hlo.collections import CUSTOM_COLLECTIONS
from graphlake.hlo.folders import SourceSplits, dataset_place, folder_role, named_place
from graphlake.sources.catalog import SourceFile
from graphlake.sources.finder import Finder, Search
from graphlake.tpugraphs.npz import Npz, has_array
from graphlake.util.digest import content_digest

_BASELINE_CACHE = "baseline cache"
_EXPORTED_PROGRAMS = "/npz/xla/programs/none/"


class NpzFinder(Finder):
    def find(self, search: Search) -> None:
        paths, place_of = list(filter(self.claims, search.blobs)), functools.cache(dataset_place)
        facts = search.learn("npz", paths, _examine, tuple[str, str])
        splits = SourceSplits(search)
        for path in paths:
            folder, name = posixpath.split(path)
            (collection, _), (fingerprint, kind) = place_of(folder), facts.get(path, ("", ""))
            if kind == _BASELINE_CACHE:
                search.explained[path] = "it is a cache of the TpuGraphs baseline, with a whole split in one file"
                continue
            if _EXPORTED_PROGRAMS in path:
                search.explained[path] = "it is a program's export, which has no configs; give its module instead"
                continue
            split, refusal = splits.choice_for(folder)
            search.add(
                collection or (f"{kind}-custom" if kind else self.collection),
                SourceFile(path, split, name[: -len(".npz")], fingerprint, search.blobs[path]),
                is_guess=not (collection or kind),
                refusal=refusal,
            )

    def place_of(self, search: Search, folder: str) -> tuple[str, str]:
        collection, split = dataset_place(folder)
        return collection or self.collection, split or search.source.split

    def collections_of(self, path: str) -> tuple[str, ...]:
        return (collection,) if (collection := dataset_place(posixpath.dirname(path))[0]) else tuple(CUSTOM_COLLECTIONS)

    def role_of(self, folder: str) -> Hashable:
        return folder_role(folder)


def _examine(path: str, content: IO[bytes]) -> tuple[str, str]:
    """The fingerprint, and the kind of configs. That is looked up only where the folder does not tell."""
    if has_array(content, "node_ranges"):
        return "", _BASELINE_CACHE
    fingerprint = content_digest(content)
    with suppress(BadFileError):
        if named_place(posixpath.dirname(path))[0] is None:
            return fingerprint, Npz(content).kind or ""
    return fingerprint, ""
