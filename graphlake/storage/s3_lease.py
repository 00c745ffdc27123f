"""A lock on S3: an object that changes only by conditional writes, and expires unless its holder renews it."""

import errno
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import msgspec

from graphlake.storage.local import LocalStorage
from graphlake.storage.s3_client import client, download, request
from graphlake.util.digest import digest_of

LEASE_SECONDS = 60.0
_RENEWALS_PER_LEASE = 6
_POLL_SECONDS = 1
_WRITE_ATTEMPTS = 6
_WRONG_ETAG = '"00000000000000000000000000000000"'


class _Claim(msgspec.Struct):
    """The content of the lock's object: who holds the lock, and for how many seconds after this was written."""

    holder: str = ""
    """Empty once released."""
    seconds: float = 0
    nonce: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    """Gives every write an ETag of its own."""
    probed: str = ""
    """A digest of the endpoint and the URL at which conditional writes worked, so that a copy is probed again."""


class Lease:
    """One process's hold on the lock at a URL. It must be renewed, and is lost if another process takes it over."""

    def __init__(self, url: str) -> None:
        self.holder = uuid.uuid4().hex
        self._url = url
        self._etag: str | None = None
        self._drops_quotes = False
        self._probed = ""
        self._renewed = 0.0
        self._is_lost = False
        self._renewing = threading.Lock()

    def take(self, dead_holder: str) -> bool:
        """Try once to take the lock, which is free if it is released, has expired or is held by `dead_holder`."""
        claim, self._etag, age = self._read()
        self._probed = claim.probed
        is_free = claim.holder in ("", dead_holder) or age > claim.seconds
        return is_free and self._write(_Claim(self.holder, LEASE_SECONDS))

    def probe_once(self) -> None:
        """Raise if the store ignores the conditions of writes. The holder calls it; the lock remembers a success."""
        place = digest_of(client().meta.endpoint_url, self._url)
        if self._probed == place:
            return
        self.renew()  # That finds the spelling of an ETag that the store matches.
        claim = _Claim(self.holder, LEASE_SECONDS)
        for header, etag in (("If-None-Match", None), ("If-Match", _WRONG_ETAG)):
            if self._put(claim, etag):
                cause = f"the store ignores {header} on writes, so it cannot keep two runs apart"
                raise OSError(errno.ENOTSUP, f"S3: {cause}; upgrade it, or keep the lake elsewhere", self._url)
        self._probed = place

    def confirm(self) -> None:
        """Raise unless most of the lease is left, which is the time that a write has to arrive."""
        # The wall clock, because the monotonic one stands still while a machine sleeps.
        if self._is_lost or not 0 <= time.time() - self._renewed < 2 * LEASE_SECONDS / _RENEWALS_PER_LEASE:
            self.renew()

    def renew(self) -> None:
        """Extend the lease. Raises OSError if it is lost."""
        with self._renewing:
            self._is_lost = self._is_lost or not self._write(_Claim(self.holder, LEASE_SECONDS))
        if self._is_lost:
            raise OSError(f"This run has lost the lock {self._url}, so it publishes nothing more. Run it again.")

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OSError):  # `confirm` reports it, if it lasts.
                self.renew()

    def release(self) -> None:
        with suppress(OSError):  # It will expire.
            self._write(_Claim())

    def _read(self) -> tuple[_Claim, str | None, float]:
        """Return the claim, its ETag and its age. That is by the server's clock, so machines need not agree."""
        try:
            content, response = download(self._url)
        except FileNotFoundError:
            return _Claim(), None, 0
        now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
        try:
            claim = msgspec.json.decode(content, type=_Claim)
        except msgspec.DecodeError:  # The empty lock file of a lake that was copied from a disk.
            claim = _Claim()
        return claim, response["ETag"], (now - response["LastModified"]).total_seconds()

    def _write(self, claim: _Claim) -> bool:
        """Write a claim. Return False if somebody else wrote first."""
        for _ in range(_WRITE_ATTEMPTS):
            if self._put(claim, self._etag):
                return True
            found, etag, _age = self._read()
            if etag == self._etag:  # The condition was true. Ceph and DigitalOcean match only an ETag without quotes.
                self._drops_quotes = not self._drops_quotes
            elif found.holder == self.holder:  # A write of ours arrived, though its answer did not.
                self._etag = etag
            else:
                return False
        cause = "the store refuses conditional writes (If-Match, If-None-Match) that should succeed, so it cannot lock"
        raise OSError(errno.ENOTSUP, f"S3: {cause}", self._url)

    def _put(self, claim: _Claim, etag: str | None) -> bool:
        """Return False if the store says that the object has not this ETag or, given none, that it exists."""
        sent, body = time.time(), msgspec.json.encode(msgspec.structs.replace(claim, probed=self._probed))
        condition = {"IfMatch": etag.strip('"') if self._drops_quotes else etag} if etag else {"IfNoneMatch": "*"}
        try:
            self._etag = request("put_object", self._url, Body=body, **condition)["ETag"]
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.ENOENT):
                raise
            return False
        self._renewed = sent
        return True


@contextmanager
def leased(url: str, local_path: str, on_wait: Callable[[], None]) -> Iterator[Lease]:
    """Wait for the lock at a URL, and hold it for the block. Raises OSError if the store cannot lock.

    Holders on one machine also hold the file lock `local_path`, so whoever gets that knows that the last one has ended.
    """
    lease, last_holder, stop = Lease(url), Path(f"{local_path}.holder"), threading.Event()
    with LocalStorage().lock(local_path, on_wait):
        dead_holder = last_holder.read_text() if last_holder.exists() else ""
        if not lease.take(dead_holder):
            on_wait()
            while not lease.take(dead_holder):
                time.sleep(_POLL_SECONDS)
        renewals = threading.Thread(target=lease.renew_until, args=(stop,), daemon=True)
        renewals.start()
        try:
            last_holder.write_text(lease.holder)
            lease.probe_once()
            yield lease
        finally:
            stop.set()
            renewals.join()
            lease.release()
