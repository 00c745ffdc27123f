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
HOW_TO_EXPORT = 'export the module with: torch.export.save(torch.export.export(module, example_args), "model.pt2")'
_TORCH_MODEL = f"it looks like a PyTorch checkpoint or TorchScript file, which graphlake does not read; {HOW_TO_EXPORT}"
_SAVED_MODEL = "it looks like a TensorFlow SavedModel, which graphlake does not read"
UNREAD_MODELS = {
    ".pt": _TORCH_MODEL,
    ".pth": _TORCH_MODEL,
    "/saved_model.pb": _SAVED_MODEL,
    "/saved_model.pbtxt": _SAVED_MODEL,
}
"""By the end of a file's path, the cause for which it is skipped with a warning if no format claims it."""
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
