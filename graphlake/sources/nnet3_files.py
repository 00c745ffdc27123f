"""Telling which files of a folder are a Kaldi nnet3 model, and which are caches or requests for it."""

import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from graphlake.digest import content_digest
from graphlake.naming import NO_SPLIT
from graphlake.sources.blob import Blob
from graphlake.sources.catalog import SourceFile
from graphlake.sources.places import is_junk
from graphlake.storage import storage_for
from graphlake.storage.base import FileInfo
from graphlake.storage.memo import FileMemo
from graphlake.text import is_unicode

GRAPH_NUMBER = re.compile(r"#\d+$")
"""What the id of a computation adds to that of its cache."""

_HEAD_BYTES = 1 << 16
_CACHE_NAME = re.compile(r"cache($|[._-])")
_MODEL_NAME = re.compile(r"(.*)\.(mdl|raw|config)(\.txt)?(\.gz)?")
# Best first. These count as models even if their content is damaged beyond recognition.
_USUAL_MODELS = ("final.mdl", "final.raw", "model.raw", "nnet.config", "final.config")

_MODEL_HEAD = re.compile(rb"\A(\0B|\s*)<(Nnet3|TransitionModel)>|^(\xef\xbb\xbf)?[ \t]*(input-node|component)\s", re.M)
_CACHE_HEAD = re.compile(rb"(\0B|\s*)<(NnetOptimizeOptions|NnetComputation)>")
_REQUEST_HEAD = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(request"|(in|out)puts"\s*:\s*\[\s*[{\]])')


def find_nnet3_files(files: Mapping[str, FileInfo], root: str, memo_prefix: str) -> list[tuple[SourceFile, FileInfo]]:
    """Each cache and request beside a model, with what is known of the newer of the two."""
    files = {**_models_beside(root), **files} if root in files else files
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        folders[posixpath.dirname(path)].append(path)
    folders = {folder: paths for folder, paths in folders.items() if any(map(_is_model_name, paths))}
    candidates = {path: files[path] for paths in folders.values() for path in paths}
    recognised, _ = FileMemo(f"{memo_prefix}-nnet3-kinds.json", bool).recall(candidates, _starts_as_nnet3)

    model_of: dict[str, str] = {}
    for paths in folders.values():
        if model := _choose_model(paths, recognised):
            model_of |= {path: model for path in paths if _is_work(path, recognised)}
    used = {path: files[path] for path in (*model_of, *model_of.values())}
    fingerprints, _ = FileMemo(f"{memo_prefix}-nnet3.json", str).recall(used, _fingerprint)

    def source_file(path: str, model: SourceFile | None = None) -> SourceFile:
        graph_id = "/".join(path.split("/")[-2:])
        return SourceFile(path, NO_SPLIT, graph_id, fingerprints.get(path, ""), Blob(path, files[path].size), model)

    return [
        (source_file(path, source_file(model)), max(files[path], files[model], key=lambda info: info.modified))
        for path, model in model_of.items()
    ]


def _models_beside(file: str) -> dict[str, FileInfo]:
    """A source that is a single cache or request is still read with its folder's model."""
    storage, folder = storage_for(file), posixpath.dirname(file)
    models = {}
    for name in storage.children(folder):
        if _is_model_name(name) and is_unicode(name) and not is_junk(name):
            path = posixpath.join(folder, name)
            if info := storage.walk(path).files.get(path):
                models[path] = info
    return models


def _fingerprint(path: str) -> str:
    with storage_for(path).open(path) as file:
        return content_digest(file)


def _is_model_name(path: str) -> bool:
    return bool(_MODEL_NAME.fullmatch(posixpath.basename(path)))


def is_request_name(path: str) -> bool:
    return path.lower().endswith((".json", ".json.gz"))


def _is_work(path: str, recognised: Mapping[str, bool]) -> bool:
    """Whether it is a cache or a request. A telling name suffices, so that a damaged one is reported."""
    name = posixpath.basename(path).lower()
    if _is_model_name(path) or GRAPH_NUMBER.search(name):
        return False
    return recognised.get(path) or bool("request" in name if is_request_name(name) else _CACHE_NAME.match(name))


def _starts_as_nnet3(path: str) -> bool:
    """Whether a file begins like a model, a request or a cache, whichever of them its name allows."""
    with storage_for(path).open(path) as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x1f\x8b"):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        except zlib.error:
            return False
    if _is_model_name(path):
        return bool(_MODEL_HEAD.search(head))
    return bool((_REQUEST_HEAD if is_request_name(path) else _CACHE_HEAD).match(head))


def _choose_model(paths: Iterable[str], recognised: Mapping[str, bool]) -> str | None:
    """The model of a folder: a usual name before another, then a model before a config, then binary before text."""
    ranked = []
    for path in paths:
        if match := _MODEL_NAME.fullmatch(posixpath.basename(path)):
            stem, suffix, is_text, _ = match.groups()
            rank = (*_USUAL_MODELS, f"{stem}.{suffix}").index(f"{stem}.{suffix}")
            if recognised.get(path) or rank < len(_USUAL_MODELS):
                ranked.append((rank, suffix == "config", bool(is_text), path))
    return min(ranked)[-1] if ranked else None
