import base64
import hashlib
import io
import multiprocessing
import os
import random
import zipfile

import pytest

from graphlake.storage import s3, storage_for
from graphlake.storage.s3_client import bucket_and_key, client
from graphlake.storage.s3_file import BLOCK_BYTES
from graphlake.storage.zips import zip_members
from tests.lakes import graphlake
from tests.servers import before_each_request, closed_port, recorded_requests, refusing, urls_under

pytestmark = pytest.mark.integration
storage = storage_for("s3://")


def unfinished_uploads(bucket, key):
    """By key, since MinIO otherwise lists those of all buckets."""
    return client().list_multipart_uploads(Bucket=bucket_and_key(bucket)[0], Prefix=key).get("Uploads", [])


def test_a_folder_is_not_confused_with_keys_that_start_alike(bucket):
    for key in ("a/x", "a/sub/y", "a/.git/z", "a/marker/", "a-b/x", "ab"):
        storage.write(f"{bucket}/{key}", b"")
    assert storage.children(bucket) == ["a", "a-b", "ab"]
    assert list(storage.walk(f"{bucket}/a", lambda name: name == ".git").files) == [
        f"{bucket}/a/sub/y",
        f"{bucket}/a/x",
    ]
    assert urls_under(f"{bucket}/ab") == [f"{bucket}/ab"]
    assert [storage.exists(f"{bucket}/{key}") for key in ("a", "ab", "a/sub", "a/su", "b")] == [True] * 3 + [False] * 2
    storage.remove(f"{bucket}/a")
    assert urls_under(bucket) == [f"{bucket}/a-b/x", f"{bucket}/ab"]


def test_awkward_keys_survive_listing_and_moving(bucket):
    url, target = f"{bucket}/a b/é+%20=?#.npz", f"{bucket}/to/é+ %2F"
    storage.write(url, b"content")
    assert urls_under(bucket) == [url]
    storage.move(url, target)
    assert urls_under(bucket) == [target]
    assert storage.read(target) == b"content"


def test_listing_and_deleting_go_past_1000_keys(bucket):
    names = [f"{number:04}" for number in range(1005)]
    for name in names:
        client().put_object(Bucket=bucket_and_key(bucket)[0], Key=f"many/{name}")
    with recorded_requests() as requests:
        assert urls_under(f"{bucket}/many") == [f"{bucket}/many/{name}" for name in names]
    assert requests == ["ListObjectsV2"] * 2
    assert storage.children(f"{bucket}/many") == names
    with storage.cached_listing(bucket):
        assert storage.exists(f"{bucket}/many/{names[-1]}")
    storage.remove(f"{bucket}/many")
    assert urls_under(bucket) == []


@pytest.mark.parametrize("size", [0, 10, BLOCK_BYTES, 3 * BLOCK_BYTES + 5])
def test_an_object_reads_like_a_file(bucket, size):
    rng = random.Random(size)
    content = rng.randbytes(size)
    storage.write(f"{bucket}/x", content)
    with storage.open(f"{bucket}/x") as file, io.BytesIO(content) as expected:
        assert file.seek(0, os.SEEK_END) == size
        for _ in range(30):
            position, count = rng.randrange(size + 3), rng.choice([-1, 0, 1, 5000, 2 * BLOCK_BYTES])
            assert file.seek(position) == expected.seek(position)
            assert file.read(count) == expected.read(count)
            assert file.tell() == expected.tell()


def test_reading_ahead_and_reading_again_cost_few_requests(bucket):
    storage.write(f"{bucket}/x", bytes(15 * BLOCK_BYTES))
    with recorded_requests() as requests, storage.open(f"{bucket}/x") as file:
        for _ in range(2):
            file.seek(0)
            assert sum(map(len, iter(lambda: file.read(4096), b""))) == 15 * BLOCK_BYTES
    assert requests == ["GetObject"] * 4


@pytest.mark.parametrize("new_size", [1, 2 * BLOCK_BYTES])
def test_an_open_object_never_mixes_two_versions(bucket, new_size):
    storage.write(f"{bucket}/x", b"a" * 2 * BLOCK_BYTES)
    with storage.open(f"{bucket}/x") as file:
        storage.write(f"{bucket}/x", b"b" * new_size)
        assert file.read(3) == b"aaa"
        with pytest.raises(FileNotFoundError, match="replaced"):
            file.read()


def test_a_body_that_breaks_off_is_fetched_again(bucket):
    from botocore.response import StreamingBody

    def cut_short(parsed, **_):
        client().meta.events.unregister("after-call.s3.GetObject", cut_short)
        parsed["Body"] = StreamingBody(io.BytesIO(parsed["Body"].read()[:3]), parsed["ContentLength"])

    storage.write(f"{bucket}/x", b"content")
    client().meta.events.register("after-call.s3.GetObject", cut_short)
    with recorded_requests() as requests:
        assert storage.read(f"{bucket}/x") == b"content"
    assert requests == ["GetObject"] * 2


def test_a_failed_read_is_not_taken_for_a_damaged_zip(bucket):
    def drop(operation, arguments):
        raise ConnectionResetError("dropped")

    with storage.create(f"{bucket}/x.zip") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", bytes(2 * BLOCK_BYTES))
    with storage.open(f"{bucket}/x.zip") as file, before_each_request(drop), pytest.raises(OSError, match="dropped"):
        zip_members(file)


def test_an_object_appears_only_when_finished(bucket):
    def fail_while_writing():
        with storage.create(f"{bucket}/x") as file:
            file.write(b"half")
            file.flush()
            assert urls_under(bucket) == []
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_while_writing()
    assert urls_under(bucket) == []


def test_an_interrupted_upload_leaves_the_old_object_and_no_parts(bucket, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    content = random.Random(0).randbytes(11 << 20)

    def upload():
        with storage.create(f"{bucket}/x") as file:
            file.write(content)

    def drop_second_part(operation, arguments):
        if arguments.get("PartNumber") == 2:
            assert len(unfinished_uploads(bucket, "x")) == 1
            raise ConnectionResetError("dropped")

    storage.write(f"{bucket}/x", b"old")
    with before_each_request(drop_second_part), pytest.raises(OSError, match="dropped"):
        upload()
    assert storage.read(f"{bucket}/x") == b"old"
    assert unfinished_uploads(bucket, "x") == []
    upload()
    storage.move(f"{bucket}/x", f"{bucket}/y")
    assert storage.read(f"{bucket}/y") == content


def test_the_next_holder_of_the_lock_aborts_the_uploads_of_a_killed_process(bucket):
    client().create_bucket(Bucket=bucket_and_key(f"{bucket}-other")[0])
    foreign = [(f"{bucket}-other", "lake/a"), (f"{bucket}-other", "lake/x"), (bucket, "lake-other/x")]
    for url, key in [*foreign, (bucket, "lake/x")]:
        client().create_multipart_upload(Bucket=bucket_and_key(url)[0], Key=key)
    with storage.lock(f"{bucket}/lake/lock", pytest.fail, f"{bucket}/lake"):
        pass
    assert unfinished_uploads(bucket, "lake/x") == []
    assert [len(unfinished_uploads(url, key)) for url, key in foreign] == [1, 1, 1]


def test_a_bulk_delete_has_one_md5_even_when_it_is_retried(bucket):
    sent = []

    def at_first(request):
        if request.url.endswith("?delete"):
            sent.append((request.headers["Content-MD5"], base64.b64encode(hashlib.md5(request.body).digest())))
        return len(sent) == 1

    storage.write(f"{bucket}/x", b"")
    with refusing(at_first, 503, "SlowDown"):
        storage.remove(f"{bucket}/x")
    assert [header == md5 for header, md5 in sent] == [True, True]
    assert urls_under(bucket) == []


@pytest.mark.parametrize(("default", "expected"), [("", "eu-west-3"), ("eu-north-1", "eu-north-1")])
def test_aws_region_counts_unless_there_is_a_default_region(bucket, monkeypatch, default, expected):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", default)
    assert client().meta.region_name == storage.polars_options()["aws_region"] == expected


def test_an_object_that_may_be_listed_but_not_read_is_not_taken_for_missing(bucket):
    storage.write(f"{bucket}/a/x", b"")
    with refusing(lambda request: request.method == "HEAD", 403, "AccessDenied"):
        assert [storage.exists(f"{bucket}/a/{name}") for name in "xy"] == [True, False]


def test_a_snapshot_does_not_serve_what_was_changed_since_the_last_one(bucket):
    for content in (b"first", b"other"):
        storage.write(f"{bucket}/x", content)
        with storage.cached_listing(bucket):
            assert storage.read(f"{bucket}/x") == content
            assert not storage.exists(f"{bucket}/{content.decode()}")
            storage.write(f"{bucket}/{content.decode()}", b"")
            assert storage.exists(f"{bucket}/{content.decode()}")


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_has_a_client_of_its_own(bucket):
    inherited = client()

    def child():
        storage.write(f"{bucket}/x", b"shared" if client() is inherited else b"own")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert storage.read(f"{bucket}/x") == b"own"


def assert_status_fails(lake, *expected):
    result = graphlake("status", "--lake", lake)
    assert result.exit_code == 1
    assert [text for text in expected if text not in result.stderr] == []


def test_a_missing_bucket_is_named(bucket):
    assert_status_fails(f"{bucket}-typo/lake", f"{bucket}-typo/lake", "the bucket does not exist")


def test_a_lake_at_an_object_is_refused(bucket):
    storage.write(f"{bucket}/x", b"")
    assert_status_fails(f"{bucket}/x", "is a file")


def test_missing_credentials_are_explained(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_status_fails(bucket, bucket, "no credentials", "AWS_PROFILE")


def test_an_unknown_profile_is_named(bucket, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    assert_status_fails(bucket, bucket, "typo")


def test_an_unreachable_endpoint_is_named(bucket, monkeypatch):
    with closed_port() as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert_status_fails(bucket, bucket, f"cannot reach http://127.0.0.1:{port}")
