"""What a folder's path says of the TpuGraphs files in it: their collection and their split."""

import functools
import itertools
import posixpath
import re
import shlex
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from graphlake.hlo.collections import DATASET_COLLECTIONS
from graphlake.sources.finder import Search
from graphlake.storage import is_under, storage_for

_SPLIT_NAMES = {
    "train": "train|training",
    "valid": "valid|val|validation|dev",
    "test": "test|testing|eval|evaluation|hold[ _-]?out|held[ _-]?out",
}
# Such as `test_set` and `holdout.zip`.
_SPLIT_FOLDERS = {
    split: re.compile(rf"({names})([ _-]?(set|data|split))?(\.tar|\.zip)?") for split, names in _SPLIT_NAMES.items()
}
_OFFICIAL_ARCHIVE = re.compile(r"npz_(\w+)\.tar")
# The ids of XLA modules are made of these words, so adding one would rename graphs.
_DATASET_WORDS = {
    *("train", "valid", "val", "validation", "test"),
    *(word for collection in DATASET_COLLECTIONS for word in collection.split("-")),
}
_SUFFIXES_WITH_SPLITS = (".npz", ".pb")


class SplitChoice(NamedTuple):
    """The split of the files in one folder."""

    split: str
    refusal: str = ""
    """Why the files must not be used, if their split is ambiguous."""


class SourceSplits:
    """The split of each folder in one source.

    The nearest folder that names a split decides, and the other files get the source's split. A folder that lies beside
    split folders and names none may well hold held-out data, so it gets no split by default.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self.choice_for = functools.cache(self._choose)

    def _choose(self, folder: str) -> SplitChoice:
        source = self._search.source
        if split := self._named_split(folder):
            return SplitChoice(split)
        if source.has_default_split:
            for each in _folders_up_to(folder, source.path):
                if neighbour := self._split_folder_in.get(posixpath.dirname(each)):
                    return SplitChoice(source.split, _ambiguity(each, neighbour, self._search))
        return SplitChoice(source.split)

    def _named_split(self, folder: str) -> str | None:
        """A split that the user gave for a source overrides what its own folder's name is merely taken to mean."""
        top = self._search.outermost_root
        folders = list(_folders_up_to(folder, top))
        if not self._search.source.has_default_split:
            folders = [each for each in folders if each != top]
            if not folders and not _has_official_name(folder):
                return None
        return dataset_place(folder)[1] or next(filter(None, (named_place(each)[1] for each in folders)), None)

    @functools.cached_property
    def _split_folder_in(self) -> dict[str, str]:
        """For each folder of the source that has split folders with data, the name of one of them."""
        paths = (path for path in self._search.blobs if path.lower().endswith(_SUFFIXES_WITH_SPLITS))
        root = self._search.root
        folders = {each for folder in set(map(posixpath.dirname, paths)) for each in _folders_up_to(folder, root)}
        return dict(posixpath.split(folder) for folder in sorted(folders - {root}) if named_place(folder)[1])


def _has_official_name(folder: str) -> bool:
    """Whether it, or the folder that it links to, is named as in the dataset."""
    names = (posixpath.basename(path).lower() for path in (folder, storage_for(folder).resolve(folder)))
    return any(name in _DATASET_WORDS or _OFFICIAL_ARCHIVE.fullmatch(name) for name in names)


def _folders_up_to(folder: str, root: str) -> Iterator[str]:
    """Yield a folder and those above it, as far as they lie in `root`."""
    while is_under(folder, root):
        yield folder
        if folder == root:
            return
        folder = posixpath.dirname(folder)


def _ambiguity(folder: str, neighbour: str, search: Search) -> str:
    # A folder inside an archive cannot be named as a source.
    source = folder if storage_for(folder).exists(folder) else search.root
    return (
        f"its folder {posixpath.basename(folder)} names no split, but lies beside {neighbour}. "
        f"Rename the folder, or give its split, for example with: graphlake run {shlex.quote(source)} --split test"
    )


def dataset_words(folder: str) -> tuple[str, ...]:
    """The last parts of a path, as far up as they are names from the dataset's tree."""
    return tuple(itertools.takewhile(_DATASET_WORDS.__contains__, reversed(folder.lower().split("/")[-4:])))[::-1]


def folder_role(folder: str) -> Hashable:
    """All that a folder's own path says of its files."""
    return dataset_words(folder), named_place(folder)


def dataset_place(folder: str) -> tuple[str | None, str | None]:
    """A link may lead into the dataset's tree, or stand in it."""
    named, resolved = named_place(folder), named_place(storage_for(folder).resolve(folder))
    return named if named[0] or (named[1] and not resolved[0]) else resolved


def named_place(folder: str) -> tuple[str | None, str | None]:
    """The collection and the split that a folder names, each None if it names none."""
    *above, last = folder.lower().split("/")
    if archive := _OFFICIAL_ARCHIVE.fullmatch(last):
        *above, last = archive[1].split("_")
    if not (split := next((split for split, name in _SPLIT_FOLDERS.items() if name.fullmatch(last)), None)):
        return None, None
    names = ("-".join(above[-depth:]) for depth in (2, 3))
    return next((name for name in names if name in DATASET_COLLECTIONS), None), split
