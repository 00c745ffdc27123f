"""An S3 bucket, or a store that speaks its protocol. A folder is the objects whose keys continue it with a slash."""

import errno
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from graphlake.storage import is_under
from graphlake.storage.base import FileInfo, Listing, RoleOf, Skip, Storage
from graphlake.storage.s3_client import (
    CONNECTIONS,
    SCHEME,
    bucket_and_key,
    client,
    credentials,
    download,
    pages,
    plain_errors,
    request,
)
from graphlake.storage.s3_file import ObjectFile
from graphlake.storage.s3_lease import Lease, leased
from graphlake.storage.s3_listing import ListingCache
from graphlake.util.digest import digest_of
from graphlake.util.scratch import scratch_file
from graphlake.util.user_folders import cache_folder

PART_BYTES = 16 << 20
_MOST_DELETES_AT_ONCE = 1000

T = TypeVar("T")

# The locks that this process holds, and its cached listings, each by the folder that it covers.
_leases: dict[str, Lease] = {}
_listings: dict[str, ListingCache] = {}
os.register_at_fork(after_in_child=_leases.clear)
os.register_at_fork(after_in_child=_listings.clear)


class S3Storage(Storage):
    """The storage of all `s3://` URLs. It has no state: locks and cached listings belong to the process."""

    useful_threads = CONNECTIONS

    def exists(self, path: str) -> bool:
        if listing := _current_listing(path):
            return path in listing.files or bool(listing.below(path))
        return bool(_list(path, first_only=True) or _object_at(path))

    def children(self, folder: str) -> list[str]:
        if listing := _current_listing(folder):
            return sorted({url[len(folder) + 1 :].partition("/")[0] for url in listing.below(folder)})
        keys: list[str] = []
        for page in pages("list_objects_v2", folder, Delimiter="/"):
            keys += [entry["Prefix"][:-1] for entry in page.get("CommonPrefixes", [])]
            keys += [entry["Key"] for entry in page.get("Contents", [])]
        if not keys and _object_at(folder):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def walk(self, path: str, skip: Skip = lambda name: False, role: RoleOf = lambda folder: None) -> Listing:
        if listing := _current_listing(path):
            files = {path: listing.files[path]} if path in listing.files else listing.below(path)
        else:
            files = _list(path) or _object_at(path)
        return Listing(
            {url: info for url, info in files.items() if not any(map(skip, url[len(path) :].split("/")[1:]))}
        )

    def open(self, path: str) -> IO[bytes]:
        return io.BufferedReader(ObjectFile(path), 1 << 16)

    def read(self, path: str) -> bytes:
        if listing := _current_listing(path):
            if path not in listing.files:
                raise FileNotFoundError(errno.ENOENT, "S3: no such object", path)
            if (known := listing.recall(path)) is not None:
                return known
        content, response = download(path)
        if listing := _around(path, _listings):
            listing.remember(path, response["ETag"], content)
        return content

    def write(self, path: str, content: bytes, durable: bool = True) -> None:
        _before_changing(path)
        response = request("put_object", path, Body=content)
        if listing := _around(path, _listings):
            listing.remember(path, response["ETag"], content)

    @contextmanager
    def create_in(self, folder: str, name: Callable[[], str], durable: bool = True) -> Iterator[IO[bytes]]:
        # Not streamed: a Parquet writer that fails still writes its footer, and so a valid file that lacks rows.
        with scratch_file() as file:
            yield file
            file.seek(0)
            _before_changing(path := f"{folder}/{name()}")
            with plain_errors(path):  # boto3 aborts a multipart upload that breaks.
                client().upload_fileobj(file, *bucket_and_key(path), Config=_transfers())

    def remove(self, path: str) -> None:
        _before_changing(path)
        _delete(list(self.walk(path).files))

    def remove_files(self, paths: Sequence[str]) -> None:
        _delete(paths)

    def move(self, path: str, target: str) -> None:
        info = _object_at(path).get(path)
        self.copy(path, target, info.size if info else None)
        _delete([path])

    def copy(self, path: str, target: str, size: int | None = None) -> None:
        _before_changing(target)
        source = dict(zip(("Bucket", "Key"), bucket_and_key(path), strict=True))
        if size is not None and size < PART_BYTES:
            request("copy_object", target, CopySource=source)
        else:
            with plain_errors(path):
                client().copy(source, *bucket_and_key(target), Config=_transfers())

    @contextmanager
    def lock(self, path: str, on_wait: Callable[[], None], guarded: str = "") -> Iterator[None]:
        guarded = guarded or path
        with leased(path, f"{self.local_folder(guarded)}/lock", on_wait) as lease:
            _leases[guarded] = lease
            try:
                with self.cached_listing(guarded):
                    yield
            finally:
                with suppress(OSError):
                    _abort_uploads(guarded)
                del _leases[guarded]

    @contextmanager
    def cached_listing(self, folder: str) -> Iterator[None]:
        _listings[folder] = ListingCache(lambda: _list(folder), f"{self.local_folder(folder)}/objects")
        try:
            yield
        finally:
            _listings.pop(folder, None)

    def local_folder(self, folder: str) -> str:
        with plain_errors(folder):
            identity = digest_of(client().meta.endpoint_url, folder)[:16]
        readable = re.sub(r"[^\w-]+", "-", folder.removeprefix(SCHEME), flags=re.ASCII)[-60:]
        return f"{cache_folder()}/lakes/{readable}-{identity}"

    def polars_options(self) -> dict[str, str]:
        with plain_errors(SCHEME):
            settings, keys = client().meta, credentials()
        options = {
            "aws_region": "us-east-1" if settings.region_name == "aws-global" else settings.region_name,
            "aws_access_key_id": keys and keys.access_key,
            "aws_secret_access_key": keys and keys.secret_key,
            "aws_session_token": keys and keys.token,
            "aws_endpoint_url": settings.endpoint_url,
            "aws_allow_http": "true" if settings.endpoint_url.startswith("http:") else None,
        }
        return {name: value for name, value in options.items() if value}


def _around(url: str, by_folder: Mapping[str, T]) -> T | None:
    return next((value for folder, value in list(by_folder.items()) if is_under(url, folder)), None)


def _current_listing(url: str) -> ListingCache | None:
    listing = _around(url, _listings)
    return listing if listing and listing.is_current else None


def _before_changing(url: str) -> None:
    if lease := _around(url, _leases):
        lease.confirm()
    if listing := _around(url, _listings):
        listing.is_current = False


def _list(folder: str, *, first_only: bool = False, **arguments: object) -> dict[str, FileInfo]:
    files, bucket = {}, bucket_and_key(folder)[0]
    for page in pages("list_objects_v2", folder, PaginationConfig={"PageSize": 1 if first_only else None}, **arguments):
        for entry in page.get("Contents", []):
            if not entry["Key"].endswith("/"):  # Consoles mark folders with such objects.
                url = f"{SCHEME}{bucket}/{entry['Key']}"
                files[url] = _info(entry["Size"], entry)
        if first_only and files:
            break
    return files


def _object_at(url: str) -> dict[str, FileInfo]:
    """A missing bucket looks like a missing key here, though not in a listing."""
    if not bucket_and_key(url)[1]:
        return {}
    try:
        response = request("head_object", url)
    except FileNotFoundError:
        return {}
    except PermissionError:  # Also the answer for a key that is missing, where a policy grants only `folder/*`.
        with suppress(PermissionError):
            return {key: info for key, info in _list(url.rpartition("/")[0], Delimiter="/").items() if key == url}
        return {}
    return {url: _info(response["ContentLength"], response)}


def _info(size: int, entry: dict[str, Any]) -> FileInfo:
    return FileInfo(size, written := entry["LastModified"].timestamp(), entry["ETag"], written)


def _delete(urls: Sequence[str]) -> None:
    for start in range(0, len(urls), _MOST_DELETES_AT_ONCE):
        batch, bucket = urls[start : start + _MOST_DELETES_AT_ONCE], bucket_and_key(urls[0])[0]
        _before_changing(batch[0])
        objects = [{"Key": bucket_and_key(url)[1]} for url in batch]
        with plain_errors(batch[0]):
            response = client().delete_objects(Bucket=bucket, Delete={"Objects": objects, "Quiet": True})
        if failures := response.get("Errors"):
            failure = failures[0]
            raise OSError(errno.EIO, f"S3: cannot delete ({failure['Message']})", f"{SCHEME}{bucket}/{failure['Key']}")
        _forget(batch)


def _forget(urls: Iterable[str]) -> None:
    for url in urls:
        if listing := _around(url, _listings):
            listing.forget(url)


def _abort_uploads(folder: str) -> None:
    """The parts that a killed process had uploaded are invisible, yet billed."""
    _before_changing(folder)
    bucket = SCHEME + bucket_and_key(folder)[0]
    # MinIO finds none by a prefix. Without one, it even lists those of other buckets.
    uploads = _uploads(pages("list_multipart_uploads", folder)) or _uploads(
        itertools.islice(pages("list_multipart_uploads", bucket), 1)
    )
    for upload in uploads:
        if (url := f"{bucket}/{upload['Key']}").startswith(f"{folder}/"):
            with suppress(FileNotFoundError):
                request("abort_multipart_upload", url, UploadId=upload["UploadId"])


def _uploads(listing: Iterable[dict[str, Any]]) -> list[dict[str, str]]:
    return [upload for page in listing for upload in page.get("Uploads", [])]


def _transfers() -> Any:
    from boto3.s3.transfer import TransferConfig

    return TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=False)
