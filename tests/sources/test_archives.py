"""What is read from archives, what is passed over with a warning, and what that takes of scratch space."""

import bz2
import errno
import gzip
import io
import lzma
import shutil
import stat
import struct
import subprocess
import tarfile
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from graphlake.errors import BadFileError
from graphlake.hlo import rows as ingest_rows
from graphlake.lake.folder import LakeFolder
from graphlake.lake.settings import Source
from graphlake.sources import blob
from graphlake.sources.scan import scan_sources
from graphlake.sources.skipping import how_to_unpack
from graphlake.storage import storage_for
from graphlake.storage.zips import MemberStream, zip_members
from graphlake.tpugraphs.format import TPUGRAPHS
from graphlake.tpugraphs.graph_file import read_graph_file
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.util.scratch import ScratchSpaceError
from tests.faults import LFS_POINTER
from tests.lakes import CORE, build, graph_ids, rejected, save

LAKES = tempfile.gettempdir()
TILE = tile_graph(1, 5)
OTHER_METHODS = [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def npz(arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def tar(members):
    """Each is content, or the target of a symbolic link, or a pair of a link's type and target."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                info.type, info.linkname = content if isinstance(content, tuple) else (tarfile.SYMTYPE, content)
            archive.addfile(info, io.BytesIO(content) if info.isfile() else None)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    """Each is content, or the target of a symbolic link."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o644 | (stat.S_IFLNK if isinstance(content, str) else stat.S_IFREG)) << 16
            archive.writestr(info, content, method)
    return file.getvalue()


GRAPH = npz(TILE)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return str(path)


def scanned(path):
    with tempfile.TemporaryDirectory(dir=LAKES) as lake:
        return scan_sources(LakeFolder(lake), [Source(str(path), "train")], [TPUGRAPHS.finder], 0)


def graphs_in(path):
    """The content of each `.npz` file that is found, by its name in the archive or folder."""
    graphs = {}
    for found in (file for files in scanned(path).files.values() for file in files):
        with found.blob.open() as content:
            graphs[found.path.removeprefix(f"{path}/")] = content.read()
    return graphs


def follow(warning, folder):
    """Run the command that a warning ends in, and give the graphs that the folder then has."""
    command = warning.partition(" with: ")[2]
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    subprocess.run(command, shell=True, check=True, capture_output=True, cwd=folder)
    return list(graphs_in(folder).values())


@pytest.fixture
def full_tmpdir(tmp_path, monkeypatch):
    """TMPDIR, in which every write fails as on a full disk. All compressed members need it."""
    if not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    folder, temporary_file = tmp_path / "full", tempfile.TemporaryFile
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(blob, "_MEMORY_BYTES", 0)

    def maybe_full(**options):
        return Path("/dev/full").open("r+b") if tempfile.gettempdir() == str(folder) else temporary_file(**options)

    monkeypatch.setattr(tempfile, "TemporaryFile", maybe_full)
    return folder


@pytest.mark.usefixtures("full_tmpdir")
@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.zip", zipped)])
def test_members_are_read_in_place(tmp_path, name, pack):
    path = put(tmp_path / name, pack({"short.npz": b"short", "g.npz": GRAPH, "notes.txt": b"notes"}))
    assert graphs_in(path) == {"short.npz": b"short", "g.npz": GRAPH}
    assert [file.graph_id for file in scanned(path).files["tile-custom"]] == ["g"]


@pytest.mark.integration
@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.zip", zipped)])
def test_members_are_read_in_place_from_s3(bucket, name, pack):
    members = {"g.npz": GRAPH, "large.npz": npz(TILE | {"extra": np.arange(400_000)}), "last.npz": GRAPH}
    storage_for(bucket).write(f"{bucket}/{name}", pack(members))
    assert graphs_in(f"{bucket}/{name}") == members
    assert len(scanned(f"{bucket}/{name}").files["tile-custom"]) == 3


@pytest.mark.parametrize("user", ["zip member", "layout configs"])
def test_a_full_tmpdir_is_named_and_no_file_is_blamed(tmp_path, monkeypatch, full_tmpdir, user):
    source, lake = tmp_path / "source", tmp_path / "lake"
    if user == "zip member":
        put(source / "a.zip", zipped({"g.npz": GRAPH}, zipfile.ZIP_DEFLATED))
    else:
        monkeypatch.setattr(ingest_rows, "CHOICES_PER_BATCH", 1)  # Configs that make one batch need no scratch file.
        save(source / "g.npz", layout_graph(1, 5))
    with pytest.raises((ScratchSpaceError, AssertionError), match=f"in {full_tmpdir}: No space left.*Set TMPDIR"):
        build(source, lake, stages=CORE)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    build(source, lake, stages=CORE)
    assert (graph_ids(lake), rejected(lake)) == (["g"], {})


def test_fortran_order_and_a_vanished_tmpdir_give_the_same_error(tmp_path, monkeypatch):
    arrays = {name: np.asfortranarray(array) for name, array in layout_graph(1, 5).items()}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(ScratchSpaceError, match="gone: No such file") as caught:
        next(read_graph_file(io.BytesIO(npz(arrays)), "layout").configs.chunks())
    assert not isinstance(caught.value, OSError | BadFileError)


PACKED = {
    "a.tar.gz": gzip.compress(tar({"g.npz": GRAPH})),
    "a.TGZ": gzip.compress(tar({"g.npz": GRAPH})),
    "a.tar.bz2": bz2.compress(tar({"g.npz": GRAPH})),
    "a.tar.xz": lzma.compress(tar({"g.npz": GRAPH}), preset=0),
    "misnamed.tar": gzip.compress(tar({"g.npz": GRAPH})),
    "g.npz.gz": gzip.compress(GRAPH),
    "g.npz.bz2": bz2.compress(GRAPH),
    "g.npz.xz": lzma.compress(GRAPH, preset=0),
    "nested.tar": tar({"inner.zip": zipped({"g.npz": GRAPH})}),
    "nested.zip": zipped({"inner.tar": tar({"g.npz": GRAPH})}),
}


@pytest.mark.parametrize("name", PACKED)
def test_what_is_not_read_is_named_with_a_command_that_unpacks_it(tmp_path, name):
    path = put(tmp_path / "it's $a b" / name, PACKED[name])
    scan = scanned(path)
    ((skipped, warning),) = scan.skipped.items()
    assert skipped.startswith(path)
    assert (scan.files, scan.refused) == ({}, {})
    assert follow(warning, tmp_path) == [GRAPH]


def test_the_command_for_a_remote_archive_works_on_its_download(tmp_path):
    put(tmp_path / "a.tgz", PACKED["a.TGZ"])
    assert follow(how_to_unpack("s3://bucket/data/a.tgz"), tmp_path) == [GRAPH]


def test_a_sparse_member(tmp_path):
    content = bytearray(tar({"g.npz": GRAPH}))
    # GNU tar's old form: one stretch of data from offset 0, then the file's real size.
    content[156:157], content[257:265] = tarfile.GNUTYPE_SPARSE, tarfile.GNU_MAGIC
    content[386:410], content[483:495] = b"%011o\0%011o\0" % (0, len(GRAPH)), b"%011o\0" % len(GRAPH)
    content[148:156] = b"%06o\0 " % (sum(content[:148]) + sum(b" " * 8) + sum(content[156:512]))
    (warning,) = scanned(put(tmp_path / "a.tar", content)).skipped.values()
    assert "sparse" in warning
    assert follow(warning, tmp_path) == [GRAPH]


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.zip", zipped)])
def test_links_are_followed_or_named(tmp_path, name, pack):
    members = {
        "early.npz": "x/chain.npz",
        "x/chain.npz": "../shortcut/g.npz",
        "shortcut": "store",
        "store/g.npz": GRAPH,
    }
    members |= {"tile/xla/valid": "../../store", "store/train": "..", "store/test": "."}
    broken = {"gone.npz": "nothing", "out.npz": "../store/g.npz", "root.npz": "/store/g.npz", "loop": "loop"}
    path = put(tmp_path / name, pack(members | broken))
    assert graphs_in(path) == dict.fromkeys(["store/g.npz", "early.npz", "x/chain.npz", "tile/xla/valid/g.npz"], GRAPH)
    assert scanned(path).skipped == {
        f"{path}/{link}": f"it is a link to {target}, which is not in the archive" for link, target in broken.items()
    }


def test_hard_links(tmp_path):
    members = {"./a/g.npz": GRAPH, "b/h.npz": (tarfile.LNKTYPE, "./a/g.npz"), "lost.npz": (tarfile.LNKTYPE, "cut")}
    path = put(tmp_path / "a.tar", tar(members))
    assert graphs_in(path) == {"a/g.npz": GRAPH, "b/h.npz": GRAPH}
    assert list(scanned(path).skipped) == [f"{path}/lost.npz"]


def test_a_run_warns_of_all_that_it_skips_and_rejects_only_stand_ins(tmp_path):
    cache, source = npz(TILE | {"node_ranges": np.array([0, 5])}), tmp_path / "source"
    files = {
        "tile/xla/train/g.npz": npz(TILE | {"my_node_ranges": np.ones(1)}),
        "tile/xla/train/cache.npz": cache,
        "a.tar": tar({"tile/xla/valid/cache.npz": cache}),
        "a.zip": zipped({"cache.npz": cache}, zipfile.ZIP_DEFLATED),
        "a.7z": b"7z",
        "pointer.tgz": LFS_POINTER,
        **{f"pointer.{suffix}": LFS_POINTER for suffix in ("tar", "zip")},
        **{f"empty.{suffix}": b"" for suffix in ("tar", "zip")},
    }
    for name, content in files.items():
        put(source / name, content)
    warnings = build(source, tmp_path / "lake", stages=CORE).warnings
    skipped = dict(line.removeprefix(f"Skipped {source}/").split(": ", 1) for line in warnings if "Skipped" in line)
    expected = dict.fromkeys(
        ["tile/xla/train/cache.npz", "a.tar/tile/xla/valid/cache.npz", "a.zip/cache.npz"], "baseline"
    )
    expected |= {"a.7z": "7z x", "pointer.tgz": "git lfs pull"}
    assert skipped.keys() == expected.keys()
    assert all(expected[name] in why for name, why in skipped.items())
    assert graph_ids(tmp_path / "lake") == ["g"]
    causes = rejected(tmp_path / "lake")
    assert len(causes) == 4
    assert all(("LFS" if "pointer" in name else "empty") in cause for name, cause in causes.items())


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_bzip2_and_lzma_are_read_as_archives_and_as_arrays(tmp_path, method):
    assert graphs_in(put(tmp_path / "a.zip", zipped({"g.npz": GRAPH}, method))) == {"g.npz": GRAPH}
    with zipfile.ZipFile(io.BytesIO(GRAPH)) as plain:
        repacked = zipped({name: plain.read(name) for name in plain.namelist()}, method)
    np.testing.assert_equal(read_graph_file(io.BytesIO(repacked), "tile").arrays, TILE)


def streamed(content, step):
    file = io.BytesIO(content)
    stream = MemberStream(file, zip_members(file)[0])
    return b"".join(stream.read(min(step, stream.remaining)) for _ in range(0, stream.remaining, step))


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_bzip2_and_lzma_stream_with_the_same_guards(method):
    rng, text = np.random.default_rng(0), b"some text, " * 20
    long = rng.bytes(100_000) + bytes(1_000_000)
    assert streamed(zipped({"m": long}, method), 999) == long
    clean = zipped({"m": text}, method)
    lying = bytearray(clean)
    struct.pack_into("<I", lying, lying.rindex(b"PK\x01\x02") + 24, 2**32 - 2)
    with pytest.raises(BadFileError, match="cannot hold"):
        streamed(lying, 999)
    refused = 0
    for position in range(clean.index(b"PK\x01\x02")):
        try:
            assert streamed(clean[:position] + bytes([clean[position] ^ 0xFF]) + clean[position + 1 :], 99) == text
        except BadFileError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_a_member_that_holds_more_than_it_claims_is_not_unpacked(method):
    lying = bytearray(zipped({"m": bytes(16 << 20)}, method))
    struct.pack_into("<I", lying, lying.rindex(b"PK\x01\x02") + 24, 100)
    tracemalloc.start()
    try:
        with pytest.raises(BadFileError, match="CRC"):
            streamed(lying, 999)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, *OTHER_METHODS])
def test_a_failing_disk_is_not_taken_for_a_corrupt_member(method):
    class FailingFile(io.BytesIO):
        is_broken = False

        def read(self, size=-1):
            if self.is_broken:
                raise OSError(errno.EIO, "the disk failed")
            return super().read(size)

    file = FailingFile(zipped({"m": b"text"}, method))
    stream = MemberStream(file, zip_members(file)[0])
    file.is_broken = True
    with pytest.raises(OSError, match="the disk failed"):
        stream.read(4)
