"""Every test here talks to its own server on 127.0.0.1."""

import base64
import hashlib
import io
import random
import re
import socket
import struct
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import google_crc32c
import pytest
from click.testing import CliRunner

from graphlake.cli.main import main
from graphlake.errors import GraphlakeError
from graphlake.tpugraphs import download
from graphlake.tpugraphs.checksums import checksums_in, mismatches

NAME = "npz_tile_xla_valid.tar"
ONE = ("--collection", "tile-xla", "--split", "valid")
TRIES = len(download.RETRY_WAITS) + 1


def archive(seed):
    content, member = io.BytesIO(), tarfile.TarInfo("npz/tile/xla/valid/kernel.npz")
    member.size = 50_000
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.addfile(member, io.BytesIO(random.Random(seed).randbytes(member.size)))
    return content.getvalue()


def checksum_of(content, algorithm):
    digest = hashlib.md5(content).digest() if algorithm == "md5" else struct.pack(">I", google_crc32c.value(content))
    return f"{algorithm}={base64.b64encode(digest).decode()}"


def with_a_flipped_bit(content):
    """Inside the archive's member, which tar itself does not check."""
    return content[:9000] + bytes([content[9000] ^ 1]) + content[9001:]


class Handler(BaseHTTPRequestHandler):
    """Serves `server.content` under any name, after one of `server.faults` for each request while they last."""

    def do_GET(self):
        server, content = self.server, self.server.content
        fault = server.faults.pop(0) if server.faults else {}
        tag = f'"{hash(content)}"'
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        partial = wanted and server.ranges and self.headers.get("If-Range", tag) == tag
        start = int(wanted[1]) if partial else 0
        server.requests.append((self.path, start))
        if "status" in fault or start >= len(content):
            self.send_error(fault.get("status", 416))
            return
        self.send_response(206 if partial else 200)
        self.send_header("ETag", tag)
        for algorithm in () if partial else server.algorithms:
            self.send_header("x-goog-hash", checksum_of(content, algorithm))
        if "flip" in fault:
            content = with_a_flipped_bit(content)
        if partial:
            self.send_header(
                "Content-Range", f"bytes {start + fault.get('shift', 0)}-{len(content) - 1}/{len(content)}"
            )
        if "no_length" not in fault:
            self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: fault.get("drop_after")])
        if "reset" in fault:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "RETRY_WAITS", (0,) * len(download.RETRY_WAITS))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.faults, server.requests, server.ranges = archive(0), [], [], True
        server.algorithms = ["crc32c", "md5"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(server, tmp_path):
    url = f"http://127.0.0.1:{server.server_port}/v0/"
    return lambda *flags: CliRunner().invoke(main, ["download", str(tmp_path), "--base-url", url, *flags])


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("npz*")}


def interrupt(server, run):
    server.faults = [{"drop_after": 20_000}] + [{"status": 503}] * TRIES
    result = run(*ONE)
    server.faults, server.requests = [], []
    return result


def test_by_default_all_fifteen_archives_arrive(server, run, tmp_path):
    result = run()
    assert result.exit_code == 0
    assert list(files_in(tmp_path).values()) == [server.content] * 15
    assert {("/v0/npz_tile_xla_train.tar", 0), ("/v0/npz_layout_nlp_random_test.tar", 0)} < set(server.requests)
    assert f"graphlake run {tmp_path}" in result.output


def test_a_whole_archive_is_kept_and_a_short_one_replaced(server, run, tmp_path):
    (tmp_path / NAME).write_bytes(server.content[:-1])
    assert "downloaded" in run(*ONE).output
    assert files_in(tmp_path) == {NAME: server.content}
    before = (tmp_path / NAME).stat()
    assert "already here" in run(*ONE).output
    assert (tmp_path / NAME).stat().st_mtime_ns == before.st_mtime_ns


def test_dropped_connections_resume_for_as_long_as_bytes_arrive(server, run, tmp_path):
    server.faults = [{"drop_after": 5001}] * (TRIES + 2)
    assert run(*ONE).exit_code == 0
    assert files_in(tmp_path) == {NAME: server.content}
    assert [start for _, start in server.requests] == [5000 * step for step in range(TRIES + 3)]


@pytest.mark.parametrize("fault", [{"drop_after": 9000, "reset": True}, {"status": 503}, {"shift": 500}])
def test_a_passing_fault_is_tried_again(server, run, tmp_path, fault):
    server.faults = [{"drop_after": 1000}, fault]
    assert run(*ONE).exit_code == 0
    assert files_in(tmp_path) == {NAME: server.content}


def test_the_next_command_resumes_what_one_gave_up(server, run, tmp_path):
    result = interrupt(server, run)
    assert result.exit_code == 1
    assert f"{NAME}: the server answered 503" in result.output
    assert not list(tmp_path.glob("*.tar"))
    assert run(*ONE).exit_code == 0
    assert server.requests == [(f"/v0/{NAME}", 19_999)]
    assert files_in(tmp_path) == {NAME: server.content}


def test_an_archive_that_changed_meanwhile_starts_again(server, run, tmp_path):
    interrupt(server, run)
    server.content = archive(1)
    assert run(*ONE).exit_code == 0
    assert files_in(tmp_path) == {NAME: server.content}


def test_a_server_without_ranges_starts_again(server, run, tmp_path):
    server.ranges, server.faults = False, [{"drop_after": 20_000}]
    assert run(*ONE).exit_code == 0
    assert files_in(tmp_path) == {NAME: server.content}


@pytest.mark.parametrize("surplus", [b"", b"too long"])
def test_a_partial_file_that_is_whole_or_too_long_ends_right(server, run, tmp_path, surplus):
    (tmp_path / f"{NAME}.part").write_bytes(server.content + surplus)
    assert run(*ONE).exit_code == 0
    assert files_in(tmp_path) == {NAME: server.content}


def test_a_server_that_never_gets_further_is_given_up(server, run):
    server.ranges, server.faults = False, [{"drop_after": 100}] * 50
    result = run(*ONE)
    assert (result.exit_code, len(server.requests)) == (1, TRIES)
    assert f"closed after 100 of {len(server.content):,} bytes" in result.output


@pytest.mark.parametrize(
    ("fault", "cause"), [({"status": 404}, "answered 404"), ({"no_length": True}, "length"), ({}, "not a tar archive")]
)
def test_a_lasting_fault_fails_at_once_and_leaves_nothing(server, run, tmp_path, fault, cause):
    server.content, server.faults = b"<html>Please sign in</html>", [fault]
    result = run(*ONE)
    assert (result.exit_code, len(server.requests), files_in(tmp_path)) == (1, 1, {})
    assert NAME in result.output
    assert cause in result.output


def test_a_second_download_into_the_folder_is_refused(server, run, tmp_path):
    with download.download_folder(tmp_path):
        result = run(*ONE)
    assert (result.exit_code, server.requests) == (1, [])
    assert "another download" in result.output


def test_an_address_without_http_is_wrong_usage(run):
    assert run("--base-url", "127.0.0.1/v0").exit_code == 2


def test_the_default_address_is_https(monkeypatch, tmp_path):
    asked = []

    def refuse(url, *_):
        asked.append(url)
        raise GraphlakeError("This test asks no server.")

    monkeypatch.setattr(download, "fetch", refuse)
    CliRunner().invoke(main, ["download", str(tmp_path), *ONE])
    assert asked == [f"https://storage.googleapis.com/download.tensorflow.org/data/tpu_graphs/v0/{NAME}"]


def test_checksums_are_those_of_the_standards(tmp_path):
    (tmp_path / "digits").write_bytes(b"123456789")
    stated = checksums_in("crc32c=4waSgw==, MD5=JfnnlDI7RTiF9RgfG2JNCw==, sha3=unknown")
    assert (list(stated), mismatches(tmp_path / "digits", stated)) == (["crc32c", "md5"], [])


@pytest.mark.parametrize("algorithm", ["crc32c", "md5"])
@pytest.mark.parametrize("faults", [[{"flip": True}], [{"drop_after": 1000}, {"flip": True}]], ids=["whole", "resumed"])
def test_an_archive_that_was_damaged_on_its_way_is_not_kept(server, run, tmp_path, algorithm, faults):
    server.algorithms, server.faults = [algorithm], list(faults)
    result = run(*ONE)
    assert (result.exit_code, files_in(tmp_path)) == (1, {})
    assert f"{NAME}: what arrived does not have the {algorithm} checksum" in result.output
    assert "downloaded, checksum verified" in run(*ONE).output


def test_the_next_command_knows_the_checksum_of_the_first_reply(server, run, tmp_path):
    interrupt(server, run)
    part = tmp_path / f"{NAME}.part"
    part.write_bytes(with_a_flipped_bit(part.read_bytes()))
    result = run(*ONE)
    assert (result.exit_code, server.requests, files_in(tmp_path)) == (1, [(f"/v0/{NAME}", 19_999)], {})


def test_a_damaged_archive_of_the_right_length_is_replaced(server, run, tmp_path):
    (tmp_path / NAME).write_bytes(with_a_flipped_bit(server.content))
    assert "downloaded" in run(*ONE).output
    assert files_in(tmp_path) == {NAME: server.content}


def test_a_server_without_checksums_is_said_to_have_none(server, run, tmp_path):
    server.algorithms = []
    assert "downloaded, the server states no checksum" in run(*ONE).output
    assert files_in(tmp_path) == {NAME: server.content}
