import gzip
import random
import struct

import numpy as np
import pytest

from graphlake.errors import BadFileError
from graphlake.nnet3 import stream
from graphlake.nnet3.access_report import access_report
from graphlake.nnet3.cache import parse_cache, read_cache, serialize_cache
from graphlake.nnet3.computation import Matrix, Op, Submatrix
from graphlake.nnet3.grammar import CINDEXES, INDEXES
from graphlake.nnet3.printing import printed
from graphlake.nnet3.writer import BinaryWriter, TextWriter
from tests.nnet3.caches import (
    NNET3,
    SMALL_NETWORK,
    cache_at,
    command,
    content_of,
    each_binary_cache,
    each_text_cache,
    network_in,
    small_cache,
)
from tests.reference import needs_reference_data

both_forms = pytest.mark.parametrize("binary", [True, False], ids=["binary", "text"])


@needs_reference_data
def test_the_reference_files_are_all_found():
    assert (len(each_binary_cache.args[1]), len(each_text_cache.args[1])) == (42, 40)


@each_binary_cache
def test_binary_is_written_back_byte_for_byte(path):
    assert serialize_cache(cache_at(path), binary=True) == content_of(path)


@each_text_cache
def test_text_and_binary_twins_convert_into_each_other(path):
    twin = path.with_name(path.name.split(".")[0] + ".bin")
    twin = twin if twin.exists() else twin.with_suffix(".bin.gz")
    assert serialize_cache(read_cache(path), binary=True) == content_of(twin)
    assert serialize_cache(cache_at(twin), binary=False) == content_of(path)


@both_forms
@pytest.mark.parametrize("changes", [{}, {"labels": []}, {"precomputed": [], "commands": []}])
def test_a_small_cache_survives_either_form(binary, changes):
    cache = small_cache(**changes)
    read_back = parse_cache(serialize_cache(cache, binary=binary))
    assert serialize_cache(read_back, binary=not binary) == serialize_cache(cache, binary=not binary)
    assert read_back.entries[0].computation.commands == cache.entries[0].computation.commands


@pytest.mark.parametrize("writer_type", [BinaryWriter, TextWriter])
@pytest.mark.parametrize(("item", "width"), [(INDEXES, 3), (CINDEXES, 4)], ids=["indexes", "cindexes"])
def test_indexes_at_the_limits_of_their_coding(writer_type, item, width):
    rng = np.random.default_rng(0)
    times = [0, 1, 123, 124, 125, 126, 127, 248, -123, -124, -125, -(2**31), 2**31 - 1]
    for _ in range(300):
        rows = (rng.random((4, width)) < 0.2).astype(np.int32)
        rows[:, -2] = rng.choice(times, 4)
        writer = writer_type()
        item.write(writer, rows)
        assert item.read(stream.reader_of(bytes(writer.data))).tolist() == rows.tolist()


def test_a_first_cindex_at_t_124_repeats_the_node_mark():
    writer = BinaryWriter()
    CINDEXES.write(writer, np.array([[7, 0, 124, 0], [7, 1, 124, 0]]))
    assert writer.data.endswith(bytes([124, 4, 7, 0, 0, 0, 124, 126]))


@pytest.mark.parametrize(
    ("binary", "old", "new", "cause"),
    [
        (False, b"<Version> 5", b"<Version> 6", "version 6 is not supported"),
        (True, b"<Version> \4\5", b"<Version> \4\4", "version 4 is not supported"),
        (False, b"<Version> 5 ", b"", "version 1 is not supported"),
        (False, b"<NumCommands> 9", b"<NumCommands> 9000000000000", "larger than the rest of the file"),
        (True, b"<NumMatrices> \xf8\4\0\0\0\0", b"<NumMatrices> \xf8\4\0\0\0\1", "larger than the rest of the file"),
        (True, b"<I1V> \4\3\0\0\0", b"<I1V> \4" + struct.pack("<i", 2**31 - 1), "larger than the rest of the file"),
        (True, b"<RowOffsets> \4\2\0\0\0", b"<RowOffsets> \4\xff\xff\xff\xff", "negative count"),
        (False, b"<NumIndexes> 3", b"<NumIndexes> 4", "has 3 indexes, not 4"),
        (False, b"kSetConst", b"kSetFire", "unknown type kSetFire"),
        (False, b"<TdnnComponentP", b"<NewComponentP", "a known kind of precomputed indexes"),
        (False, b"[ 0 1 ]", b"[ 0 99999999999 ]", "damaged number"),
        (False, b"</NnetComputation> ", b"</NnetComputation> <More> ", "more data follows"),
        (False, b"<NnetOptimizeOptions>", b"<Nnet3>", "not a cache"),
    ],
)
def test_damage_is_named(tmp_path, binary, old, new, cause):
    path = tmp_path / "cache"
    path.write_bytes(serialize_cache(small_cache(), binary=binary).replace(old, new))
    with pytest.raises(BadFileError, match=cause) as error:
        read_cache(path)
    assert str(error.value).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"commands": [command(Op.MATRIX_COPY, 1, 5)]}, r"c0 \(kMatrixCopy\) refers to submatrix 5"),
        ({"commands": [command(Op.COPY_ROWS, 1, 2, -1)]}, "refers to index list -1"),
        ({"commands": [command(Op.ALLOC_MATRIX, 4)]}, "only a part of a matrix"),
        ({"commands": [command(Op.SWAP_MATRIX, 1, 2)]}, "different shapes"),
        ({"commands": [command(Op.COMPRESS_MATRIX, 1, 9, 1)]}, "compression type 9"),
        ({"commands": [command(Op.GOTO_LABEL, 1)]}, "refers to command 1"),
        ({"indexes_multi": [np.array([[5, 0]])]}, "row list 0"),
        ({"submatrices": [Submatrix(0, 0, 0, 0, 0), Submatrix(1, 1, 3, 0, 3)]}, "submatrix 1 does not lie within"),
        ({"matrices": [Matrix(0, 0, False), Matrix(2**31 - 1, 2**31 - 1, False)]}, "impossible shape"),
        ({"matrices": [Matrix(0, 0, False)]}, "one cindex for each row"),
    ],
)
def test_numbers_that_refer_to_nothing_are_refused(changes, cause):
    with pytest.raises(BadFileError, match=f"computation 0: .*{cause}"):
        parse_cache(serialize_cache(small_cache(**changes), binary=True))


@both_forms
def test_every_truncation_is_called_one(binary):
    data = serialize_cache(small_cache(), binary=binary).rstrip()
    for length in range(len(b"\0B<NnetOptimizeOptions>"), len(data), 3):
        with pytest.raises(BadFileError, match="truncated"):
            parse_cache(data[:length])


def test_gzip_is_undone_within_limits(tmp_path, monkeypatch):
    path = tmp_path / "cache.gz"
    zipped = gzip.compress(serialize_cache(small_cache(), binary=True))
    path.write_bytes(zipped)
    assert len(read_cache(path).entries) == 1
    path.write_bytes(zipped[:-20])
    with pytest.raises(BadFileError, match=r"cache\.gz: damaged gzip"):
        read_cache(path)
    monkeypatch.setattr(stream, "MAX_INFLATED_BYTES", 100)
    with pytest.raises(BadFileError, match="inflates to more than 100 bytes"):
        stream.inflated(zipped)


def damaged(data, rng):
    """Change bytes, drop or repeat a stretch, or put in an extreme number."""
    data, is_binary = bytearray(data), data.startswith(b"\0B")
    for _ in range(rng.choice([1, 1, 1, 3])):
        at = rng.randrange(len(data))
        number = rng.choice([-1, 0, 1, 2, 3, 5, 24, 2**31 - 1, -(2**31)])
        match rng.randrange(6):
            case 0:
                data[at] = rng.randrange(256)
            case 1:
                del data[at : at + rng.randrange(1, 30)]
            case 2:
                data[at:at] = data[at : at + rng.randrange(1, 30)]
            case _ if is_binary:
                at = data.find(b"\4", at) + rng.choice([1, 5, 9])
                data[at : at + 4] = struct.pack("<i", number)
            case _:
                words = data.split(b" ")
                words[rng.choice([i for i, word in enumerate(words) if word.isdigit()])] = b"%d" % number
                data = bytearray(b" ".join(words))
    return bytes(data)


def assert_damage_is_refused_or_harmless(data, network, trials):
    rng = random.Random(len(data))
    refused = 0
    for _ in range(trials):
        try:
            cache = parse_cache(damaged(data, rng))
            for entry in cache.entries:
                printed(entry, network)
                access_report(entry, network)
        except BadFileError:
            refused += 1
        else:
            written = serialize_cache(cache, binary=True)
            assert serialize_cache(parse_cache(written), binary=True) == written
    assert trials // 4 < refused < trials


@both_forms
def test_a_damaged_small_cache_never_crashes(binary):
    assert_damage_is_refused_or_harmless(serialize_cache(small_cache(), binary=binary), SMALL_NETWORK, trials=500)


@needs_reference_data
@both_forms
@pytest.mark.parametrize("name", ["stats_pooling/cache.bin", "convolution/cache.bin", "rnn/looped.bin"])
def test_a_damaged_real_cache_never_crashes(name, binary):
    cache = cache_at(NNET3 / name)
    shortest = min(cache.entries, key=lambda entry: sum(matrix.rows for matrix in entry.computation.matrices))
    data = serialize_cache(cache._replace(entries=[shortest]), binary=binary)
    assert_damage_is_refused_or_harmless(data, network_in((NNET3 / name).parent), trials=50)
