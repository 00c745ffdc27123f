"""Files that look like data and are not read, and what the user is told about them.

They are archives that must be unpacked first, and models of a kind that no format reads.
"""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from graphlake.util.text import counted

_UNPACKERS = {
    ".tar .tar.gz .tgz .tar.bz2 .tbz2 .tbz .tar.xz .txz .tar.zst .tzst .tar.lzma": "tar -xf {file} -C {folder}",
    ".zip": "unzip -n {file} -d {folder}",
    ".7z": "7z x {file} -o{folder}",
    ".rar": "unrar x {file} {folder}/",
}
_ARCHIVES = {suffix: command for suffixes, command in _UNPACKERS.items() for suffix in suffixes.split()}
_COMPRESSIONS = {".gz": "gunzip {file}", ".bz2": "bunzip2 {file}", ".xz": "unxz {file}", ".zst": "unzstd {file}"}
MODEL_KINDS = {
    ".onnx": "an ONNX model",
    ".pt2": "an exported PyTorch program",
    ".pt": "a PyTorch model or checkpoint",
    "/saved_model.pb": "a TensorFlow SavedModel",
    "/saved_model.pbtxt": "a TensorFlow SavedModel",
}
"""What a file looks like, by the end of its path. If no format claims it, it is skipped with a warning."""
_MOST_NAMED_FOR_ONE_CAUSE = 3


def packed_suffixes(data_suffixes: Iterable[str]) -> tuple[str, ...]:
    """Return the suffixes of all archives, whether they can be read or not, and those of compressed data files."""
    return (*_ARCHIVES, *(suffix + packing for suffix in (".zip", *data_suffixes) for packing in _COMPRESSIONS))


def how_to_unpack(path: str) -> str:
    """Return advice that ends in a shell command, which puts the archive's files beside it."""
    command = next(command for suffix, command in (_ARCHIVES | _COMPRESSIONS).items() if path.lower().endswith(suffix))
    is_remote = "://" in path
    file = f"./{posixpath.basename(path)}" if is_remote else path
    filled = command.format(file=shlex.quote(file), folder=shlex.quote(posixpath.dirname(file)))
    return f"{'download and unpack' if is_remote else 'unpack'} the archive with: {filled}"


def skip_warnings(skipped: dict[str, str]) -> Iterator[str]:
    """Name the first few files that are skipped for each cause, and count the rest. `skipped` has causes by path."""
    by_cause = defaultdict(list)
    for path, cause in sorted(skipped.items()):
        by_cause[cause].append(path)
    for cause, paths in by_cause.items():
        for path in paths[:_MOST_NAMED_FOR_ONE_CAUSE]:
            yield f"Skipped {path}: {cause}"
        if rest := paths[_MOST_NAMED_FOR_ONE_CAUSE:]:
            yield f"Skipped {counted(len(rest), 'more file')} for the same cause."
