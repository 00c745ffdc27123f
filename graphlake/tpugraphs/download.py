"""Fetching the dataset's archives over HTTP, so that an interruption costs nothing that has arrived."""

import contextlib
import http.client
import itertools
import re
import tarfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import filelock

from graphlake.errors import GraphlakeError
from graphlake.tpugraphs.checksums import HEADER, checksums_in, mismatches

RETRY_WAITS = (0.2, 1.0, 3.0, 8.0)
"""Seconds before each further try. The list starts again whenever a try gets further than those before it."""

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

OnProgress = Callable[[int, int], None]
"""Called with the bytes on disk and the archive's length."""


class _InterruptedError(Exception):
    """The network or the server failed in a way that another try may get past."""


@dataclass(frozen=True)
class Fetched:
    """What became of one archive."""

    is_new: bool
    """False if it was there already, as the server has it."""
    is_verified: bool
    """False if the server stated no checksum, so that only the length was compared."""


def archive_name(collection: str, split: str) -> str:
    return f"npz_{collection.replace('-', '_')}_{split}.tar"


@contextlib.contextmanager
def download_folder(folder: Path) -> Iterator[None]:
    """Create the folder and keep other downloads out of it: two would append to the same partial file."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".download.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise GraphlakeError(f"{folder}: another download is writing to this folder") from None
    with held:
        yield


def fetch(url: str, target: Path, on_progress: OnProgress) -> Fetched:
    """Make `target` the archive at `url`, unless it already has the length and the checksums that the server states."""
    transfer = _Transfer(url, target, on_progress)
    furthest, waits = transfer.received, iter(RETRY_WAITS)
    while True:
        try:
            return transfer.attempt()
        except _InterruptedError as error:
            if transfer.received > furthest:
                furthest, waits = transfer.received, iter(RETRY_WAITS)
            wait = next(waits, None)
            if wait is None:
                raise GraphlakeError(f"{url}: {error}. Run the command again to resume.") from error
            time.sleep(wait)


@dataclass(frozen=True)
class _Transfer:
    url: str
    target: Path
    on_progress: OnProgress

    @property
    def part(self) -> Path:
        """Not named .tar, so that a run on the folder passes over it."""
        return self.target.with_name(f"{self.target.name}.part")

    @property
    def version(self) -> Path:
        """Holds the server's name for the version of the archive that `part` is the start of."""
        return self.target.with_name(f"{self.target.name}.version")

    @property
    def checksums(self) -> Path:
        """Holds the checksums from the reply that began `part`. The reply to a resumed request may have none."""
        return self.target.with_name(f"{self.target.name}.checksums")

    @property
    def received(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def attempt(self) -> Fetched:
        with self._request() as response:
            start, length = self._extent(response)
            header = self._checksum_header(response, start)
            expected = checksums_in(header)
            if self.target.exists() and self.target.stat().st_size == length and not mismatches(self.target, expected):
                self._discard()
                return Fetched(is_new=False, is_verified=bool(expected))
            self._receive(response, start, length, header)
        if self.received < length:
            raise _InterruptedError(f"the connection closed after {self.received:,} of {length:,} bytes")
        if self.received > length or not tarfile.is_tarfile(self.part):
            self._discard()
            raise GraphlakeError(f"{self.url}: what the server sent is not a tar archive of {length:,} bytes")
        if wrong := mismatches(self.part, expected):
            self._discard()
            raise GraphlakeError(
                f"{self.url}: what arrived does not have the {' and '.join(wrong)} checksum that the server states, "
                "so it was deleted. Run the command again."
            )
        self.part.replace(self.target)
        self._discard()
        return Fetched(is_new=True, is_verified=bool(expected))

    def _checksum_header(self, response: http.client.HTTPResponse, start: int) -> str:
        """That of the first reply that had one, since the download began."""
        saved = self.checksums.read_text("latin-1") if start and self.checksums.exists() else ""
        return saved or ",".join(response.headers.get_all(HEADER, []))

    def _request(self) -> http.client.HTTPResponse:
        headers = {}
        if self.received:
            # Asking for the last byte again keeps the range valid when the partial file is in fact whole.
            headers["Range"] = f"bytes={self.received - 1}-"
            if self.version.exists() and (version := self.version.read_text("latin-1")):
                headers["If-Range"] = version
        try:
            request = urllib.request.Request(self.url, headers=headers)
            response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            error.close()
            answer = f"the server answered {error.code} {error.reason}"
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self._discard()
            elif error.code not in _PASSING_STATUSES:
                raise GraphlakeError(f"{self.url}: {answer}") from error
            raise _InterruptedError(answer) from error
        except (ValueError, http.client.InvalidURL) as error:
            raise GraphlakeError(f"{self.url}: not a valid address ({error})") from error
        except (OSError, http.client.HTTPException) as error:
            raise _InterruptedError(f"no answer ({getattr(error, 'reason', error)})") from error
        return response

    def _extent(self, response: http.client.HTTPResponse) -> tuple[int, int]:
        """Where in the archive the response starts, and the whole archive's length."""
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            extent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if extent and int(extent[1]) <= self.received:
                return int(extent[1]), int(extent[2])
            self._discard()
            raise _InterruptedError("the server sent another range than the one asked for")
        if response.length is None:
            raise GraphlakeError(f"{self.url}: the server does not state the length, so a download cannot be checked")
        return 0, response.length

    def _receive(self, response: http.client.HTTPResponse, start: int, length: int, checksum_header: str) -> None:
        with self.part.open("ab") as file:
            file.truncate(start)
            self.version.write_text(_version_of(response), "latin-1")
            self.checksums.write_text(checksum_header, "latin-1")
            for on_disk in itertools.accumulate(map(file.write, _chunks(response)), initial=start):
                self.on_progress(on_disk, length)

    def _discard(self) -> None:
        for path in (self.part, self.version, self.checksums):
            path.unlink(missing_ok=True)


def _version_of(response: http.client.HTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    # If-Range never matches a weak tag.
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def _chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Only errors of the network are worth another try; one from writing, such as a full disk, is not caught here."""
    try:
        while chunk := response.read1(_CHUNK_BYTES):
            yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise _InterruptedError(f"the connection broke ({error})") from error
