"""Telling which files are XLA modules, and the collection and id of each."""

import os
import posixpath
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

from graphlake.errors import BadFileError
from graphlake.hlo.collections import CUSTOM_COLLECTIONS, XLA_PROGRAMS
from graphlake.hlo.folders import SourceSplits, dataset_words, folder_role
from graphlake.lake.splits import NO_SPLIT
from graphlake.sources.catalog import SourceFile
from graphlake.sources.finder import Finder, Search
from graphlake.util.digest import content_digest
from graphlake.util.stand_ins import HEAD_BYTES, refuse_stand_in
from graphlake.xla.containers import READ_IN_PARTS, Container, Outline, outline_of
from graphlake.xla.dump_stages import compiled_later, replaced_stages
from graphlake.xla.limits import MAX_FILE_BYTES

# Of files with one stem, a module with an earlier suffix wins.
_SUFFIXES = (".pb", ".hlo", ".txt", ".mlir", ".mlirbc")
_SUFFIX = re.compile(r"(\.hlo)?\.(pb|txt)$|\.(hlo|mlir|mlirbc)$", re.IGNORECASE)
_DUMPED = r"module_\d+\.[^/]*"
# Most text files are something else, and reading them all would make each changed log start a run.
_MODULE_TEXT = re.compile(rf"({_DUMPED}|hlo[^/]*)\.txt$")
_DUMPED_REPORTS = (
    "execution_options",
    "hlo_module_config",
    "target_arguments",
    "thunk_sequence",
    "tpu_comp_env",
    "transfer_stats",
)
_NEVER_A_MODULE = re.compile(
    rf"{_DUMPED}(\.snapshot\.[^/]*|_optimizations-[^/]*|\.mlir|/module\.mlir|/compile_options\.pb|/topology\.pb)$"
    rf"|{_DUMPED}\.({'|'.join(_DUMPED_REPORTS)})\.txt$|{_DUMPED}\.hlo_unoptimized_snapshot\.pb$"
    r"|/(saved_model|keras_metadata|fingerprint)\.pb$"
)
# torch_xla adds the number of the device to the name of its log. The number stays in the graph's id.
_DEVICE_NUMBER = re.compile(r"(?<=\.hlo|\.txt)\.\d+$")
_SURELY_A_MODULE = (".hlo.pb", ".hlo", "_optimizations.txt")
_ONE_MODULE_OF_SEVERAL = re.compile(r"[0-9a-f]{16}|.*\(.*\)", re.DOTALL)
_SEARCHES = ("default", "random")
_UNREADABLE = "", Outline(Container.DAMAGED)


def file_id_of(graph_id: str) -> str:
    """Return a program's id without the last part, if that is of the kind that tells the modules of one file apart."""
    file_id, _, last = graph_id.rpartition("/")
    return file_id if "/" in file_id and _ONE_MODULE_OF_SEVERAL.fullmatch(last) else graph_id


def possible_ids(path: str) -> list[str]:
    """List a program file's ids: `<folder>/<stem>`, then with more and more folders in front, up to the whole path."""
    folder, stem = posixpath.split(_without_suffix(path))
    return [f"{name}/{stem}" for name in _names_of_folder(folder)]


@dataclass(frozen=True)
class XlaFinder(Finder):
    collection: str = XLA_PROGRAMS
    suffixes: tuple[str, ...] = (".pb", ".hlo", ".mlir", ".mlirbc")
    name: str = "XLA modules"

    def claims(self, path: str) -> bool:
        path = _plain_name(path)
        is_candidate = path.endswith(self.suffixes) or (path.endswith(".txt") and _MODULE_TEXT.search(path))
        return bool(is_candidate) and not _NEVER_A_MODULE.search(path)

    def find(self, search: Search) -> None:
        candidates = [path for path in search.blobs if self.claims(path) or _is_the_text_asked_for(path, search)]
        # A compiler that dies may leave an empty file, which must not stand for the stage before it.
        written = [path for path in candidates if search.blobs[path].size]
        replaced = replaced_stages(set(map(_without_suffix, [*written, *filter(self.claims, search.in_inner_sources)])))
        stages = [path for path in candidates if _without_suffix(path) in replaced]
        candidates = [path for path in candidates if _without_suffix(path) not in replaced]
        splits = SourceSplits(search)
        winners: dict[str, str] = {}
        for suffix in _SUFFIXES:
            paths = [path for path in candidates if _plain_name(path).endswith(suffix)]
            _give_way(search, paths, winners)
            paths = [path for path in paths if _without_suffix(path) not in winners]
            facts = search.learn(f"xla{suffix}", paths, _examine, tuple[str, Outline]) if paths else {}
            for path in paths:
                fingerprint, outline = facts.get(path, _UNREADABLE)
                if outline.container:
                    winners[_without_suffix(path)] = path
                    split, refusal = splits.choice_for(posixpath.dirname(path)) if outline.runs else (NO_SPLIT, "")
                    file = SourceFile(path, split, _file_id(path, outline), fingerprint, search.blobs[path])
                    is_guess = outline.is_cut or outline.container is Container.DAMAGED
                    collection = f"{outline.runs}-custom" if outline.runs else self.collection
                    search.add(collection, file, is_guess=is_guess, refusal=refusal)
        _give_way(search, stages, {stage: winners[latest] for stage, latest in replaced.items() if latest in winners})

    def earlier_forms(self, paths: Iterable[str]) -> set[str]:
        by_stem = {_without_suffix(path): path for path in paths}
        return {by_stem[stem] for stem in compiled_later(by_stem)}

    def collections_of(self, path: str) -> tuple[str, ...]:
        may_have_runs = path.lower().endswith(".pb") and not path.lower().endswith((".hlo.pb", ".xplane.pb"))
        return (self.collection, *CUSTOM_COLLECTIONS) if may_have_runs else (self.collection,)

    def role_of(self, folder: str) -> Hashable:
        return folder_role(folder)


def _is_the_text_asked_for(path: str, search: Search) -> bool:
    return path == search.root and _plain_name(path).endswith(".txt")


def _plain_name(path: str) -> str:
    """Return the path in small letters and without a device number, so that it ends in its suffix."""
    return _DEVICE_NUMBER.sub("", path.lower())


def _give_way(search: Search, paths: Iterable[str], winners: dict[str, str]) -> None:
    """The rows of a text or a stage go only once the file that replaces it is there to be read."""
    search.explained |= {path: "" for path in paths if winners.get(_without_suffix(path)) in search.explained}


def _without_suffix(path: str) -> str:
    return _SUFFIX.sub("", path)


def _file_id(path: str, outline: Outline) -> str:
    if not outline.runs:
        return possible_ids(path)[0]
    folder, stem = posixpath.split(_without_suffix(path))
    return "-".join([*(word for word in _place_in_dataset(folder) if word in ("xla", "nlp", *_SEARCHES)), stem])


@lru_cache(maxsize=1024)
def _names_of_folder(folder: str) -> list[str]:
    parts, words = [part for part in folder.split("/") if part], _place_in_dataset(folder)
    if words:
        parts[-len(words) :] = ["-".join(words)]
    return [*("/".join(parts[start:]) for start in reversed(range(len(parts)))), folder.rstrip("/")]


def _place_in_dataset(folder: str) -> tuple[str, ...]:
    """The dataset has each name under several folders, so in its tree an id takes in these words of the path."""
    words = dataset_words(folder)
    return words if words[:2] == ("tile", "xla") or any(search in words for search in _SEARCHES) else ()


def _examine(path: str, content: IO[bytes]) -> tuple[str, Outline]:
    """The fingerprint, and what the file holds. A damaged module is handed on, so that reading it reports the cause."""
    outline = outline_of(content)
    if outline.container is None and (path.lower().endswith(_SURELY_A_MODULE) or _is_lost_proto(path, content)):
        outline = Outline(Container.DAMAGED)
    if outline.container in (None, Container.SNAPSHOT):
        return "", Outline(None)
    is_within_limit = outline.container in READ_IN_PARTS or content.seek(0, os.SEEK_END) <= MAX_FILE_BYTES
    return content_digest(content) if is_within_limit else "", outline


def _is_lost_proto(path: str, content: IO[bytes]) -> bool:
    content.seek(0)
    try:
        refuse_stand_in(content.read(HEAD_BYTES))
    except BadFileError:
        return path.lower().endswith(".pb")
    return False
