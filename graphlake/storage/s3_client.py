"""Requests to S3, configured in the usual AWS ways. Failures are OSErrors that name the URL."""

import base64
import errno
import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphlake.errors import require_extra

SCHEME = "s3://"
CONNECTIONS = 16

# A missing bucket is no FileNotFoundError, or a mistyped one would pass for an empty lake.
_REFUSALS = {
    "NoSuchBucket": (errno.ENXIO, "the bucket does not exist"),
    "NoSuchKey": (errno.ENOENT, "no such object"),
    "NoSuchUpload": (errno.ENOENT, "no such upload"),
    "404": (errno.ENOENT, "no such object"),
    "PreconditionFailed": (errno.ESTALE, "the object was replaced"),
    "ConditionalRequestConflict": (errno.ESTALE, "the object is being replaced"),
    "InvalidRange": (errno.ERANGE, "the object has no such bytes"),
    "AccessDenied": (errno.EACCES, "access is denied"),
    "403": (errno.EACCES, "access is denied"),
}


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return bucket, key


def client() -> Any:
    return _connect_here()[1]


def credentials() -> Any:
    """Return the credentials as they are now, or None if there are none. Temporary ones get renewed."""
    found = _connect_here()[0].get_credentials()
    return found and found.get_frozen_credentials()


def request(operation: str, url: str, **arguments: object) -> Any:
    """Call the client's method for one object."""
    bucket, key = bucket_and_key(url)
    with plain_errors(url):
        return getattr(client(), operation)(Bucket=bucket, Key=key, **arguments)


def download(url: str, **arguments: object) -> tuple[bytes, dict[str, Any]]:
    """Return an object's content and the response. botocore retries a request, but not a body that breaks off."""
    attempts_left = 3
    while True:
        response = request("get_object", url, **arguments)
        try:
            with plain_errors(url):
                return response["Body"].read(), response
        except OSError:
            if not (attempts_left := attempts_left - 1):
                raise


def pages(operation: str, folder: str, **arguments: object) -> Iterator[dict[str, Any]]:
    """Yield the pages of a listing. Its prefix ends in a slash, as policies for one folder and some stores demand."""
    bucket, prefix = bucket_and_key(f"{folder}/")
    with plain_errors(folder):
        yield from client().get_paginator(operation).paginate(Bucket=bucket, Prefix=prefix, **arguments)


@contextmanager
def plain_errors(url: str) -> Iterator[None]:
    _require_boto3()
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        answer = error.response.get("Error", {})
        number, cause = _REFUSALS.get(
            answer.get("Code"), (errno.EIO, f"{answer.get('Message')} ({answer.get('Code')})")
        )
        raise OSError(number, f"S3: {cause}", url) from error
    except exceptions.NoCredentialsError as error:
        advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        raise OSError(errno.EACCES, f"S3: no credentials were found ({advice})", url) from error
    except exceptions.ConnectionError as error:
        raise OSError(errno.EHOSTUNREACH, f"S3: cannot reach {client().meta.endpoint_url}", url) from error
    except exceptions.BotoCoreError as error:
        raise OSError(errno.EIO, f"S3: {' '.join(str(error).split())}", url) from error


@functools.cache
def _require_boto3() -> None:
    require_extra("s3", "boto3")


def _connect_here() -> tuple[Any, Any]:
    """A forked child must not share its parent's connections, and a notebook may change the settings."""
    return _connect(os.getpid(), tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))


@functools.cache
def _connect(process: int, settings: object) -> tuple[Any, Any]:
    import boto3
    from botocore.config import Config

    # Other AWS tools read AWS_REGION, and many containers have only that. boto3 does not.
    session = boto3.Session(region_name=os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None)
    session.events.register("before-sign.s3.DeleteObjects", _add_md5)
    config = Config(connect_timeout=10, retries={"mode": "standard"}, max_pool_connections=2 * CONNECTIONS)
    try:
        return session, session.client("s3", config=config)
    except ValueError as error:  # Such as an endpoint that is no URL.
        raise OSError(f"The AWS settings cannot be used: {error}") from error


def _add_md5(request: Any, **_: object) -> None:
    """MinIO before 2025 accepts no newer checksum for a bulk delete."""
    del request.headers["Content-MD5"]  # A retry is signed again, and would get a second one.
    request.headers["Content-MD5"] = base64.b64encode(
        hashlib.md5(request.body, usedforsecurity=False).digest()
    ).decode()
