"""Reading and writing computation caches and bare computations, in Kaldi's binary and text form."""

from pathlib import Path

from graphlake.errors import BadFileError
from graphlake.nnet3.cache_layout import COMPUTATION, ENTRIES, OPTION_ITEMS, OPTIONS
from graphlake.nnet3.computation import Cache, Entry
from graphlake.nnet3.consistency import check_computation
from graphlake.nnet3.file_kinds import FileKind, expecting
from graphlake.nnet3.stream import naming, read_file, reader_of
from graphlake.nnet3.writer import BinaryWriter, TextWriter


def read_cache(path: str | Path) -> Cache:
    """Read one of Kaldi's computation caches, or a bare computation.

    Args:
        path: A file in binary or text form, gzipped or not.

    Raises:
        BadFileError: The file is damaged, or holds something else.
    """
    return read_file(path, parse_cache)


def parse_cache(data: bytes) -> Cache:
    reader = reader_of(data)
    if reader.accept("<NnetOptimizeOptions>"):
        cache = Cache(dict(zip(OPTION_ITEMS, OPTIONS.read(reader), strict=True)), ENTRIES.read(reader))
    elif reader.accept("<NnetComputation>"):
        cache = Cache(None, [Entry(None, COMPUTATION.read(reader))])
    else:
        with expecting(data, FileKind.CACHE, otherwise="not a cache"):
            raise BadFileError("not a cache: it does not start with <NnetOptimizeOptions> or <NnetComputation>")
    if not reader.at_end():
        raise BadFileError(f"more data follows the last computation, from byte {reader.position:,}")
    for number, entry in enumerate(cache.entries):
        with naming(f"computation {number}"):
            check_computation(entry.computation)
    return cache


def serialize_cache(cache: Cache, *, binary: bool) -> bytes:
    """Return the bytes that Kaldi writes for a cache.

    Args:
        cache: What `read_cache` returned.
        binary: Whether to use the binary form, and not the text form.
    """
    writer = BinaryWriter() if binary else TextWriter()
    if cache.options is None:
        (entry,) = cache.entries
        writer.word("<NnetComputation>")
        COMPUTATION.write(writer, entry.computation)
    else:
        writer.word("<NnetOptimizeOptions>")
        OPTIONS.write(writer, [cache.options[tag] for tag in OPTION_ITEMS])
        ENTRIES.write(writer, cache.entries)
    return bytes(writer.data)
