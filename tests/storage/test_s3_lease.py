import copy
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from graphlake.lake.folder import LakeFolder
from graphlake.storage import storage_for
from graphlake.storage.s3_file import BLOCK_BYTES
from graphlake.storage.s3_lease import Lease
from tests.lakes import graphlake
from tests.servers import before_each_request, copy_tree, python, recorded_requests, refusing, small_source, urls_under

pytestmark = pytest.mark.integration

HOLDER = """
import sys
from graphlake.lake.folder import LakeFolder
from graphlake.storage import s3_lease

s3_lease.LEASE_SECONDS = float(sys.argv[2])
lake = LakeFolder(sys.argv[1])
with lake.lock(print):
    print("holding", flush=True)
    input()
    try:
        lake.save("note", "from the first holder")
        print("saved")
    except OSError as error:
        print(error)
"""


@contextmanager
def holder(lake, lease_seconds, cache=None):
    """A process that holds the lock, and writes when given a line. With another cache, it is as on another machine."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with python("-c", HOLDER, lake.root, lease_seconds, env=environment, **pipes) as process:
        assert process.stdout.readline() == "holding\n"
        yield process


def test_a_live_holder_keeps_the_lock_beyond_one_lease_and_frees_it_at_once(bucket, tmp_path):
    lake = LakeFolder(bucket)
    with holder(lake, 3, tmp_path / "elsewhere") as first:
        time.sleep(5)
        assert not Lease(lake.private("lock")).take("")
        assert first.communicate("\n")[0] == "saved\n"
    with lake.lock(lambda: pytest.fail("had to wait")):
        assert lake.load("note", str) == "from the first holder"


def test_a_holder_that_stalls_loses_the_lock_and_writes_no_more(bucket, tmp_path):
    lake, waits = LakeFolder(bucket), []
    with holder(lake, 2, tmp_path / "elsewhere") as first:
        first.send_signal(signal.SIGSTOP)
        with lake.lock(lambda: waits.append(True)):
            lake.save("note", "from the second holder")
            first.send_signal(signal.SIGCONT)
            assert "has lost the lock" in first.communicate("\n")[0]
            assert not Lease(lake.private("lock")).take("")
    assert waits
    assert lake.load("note", str) == "from the second holder"


def test_a_killed_holder_on_this_machine_is_not_waited_for(bucket):
    lake = LakeFolder(bucket)
    with holder(lake, 3600):
        pass
    assert not Lease(lake.private("lock")).take("")
    with lake.lock(lambda: pytest.fail("had to wait")):
        lake.save("note", "from the second holder")
    assert lake.load("note", str) == "from the second holder"


@pytest.mark.parametrize("was_released", [False, True])
def test_of_two_who_find_the_lock_free_one_gets_it(bucket, was_released):
    slow, quick, rivals = Lease(f"{bucket}/lock"), Lease(f"{bucket}/lock"), ["yet to come"]
    if was_released:
        quick.release()

    def overtake(operation, arguments):
        if operation == "PutObject" and rivals:
            rivals.clear()
            assert quick.take("")

    with before_each_request(overtake):
        assert not slow.take("")
    assert not rivals


def if_match(request):
    return request.headers.get("If-Match", b"").decode()


@pytest.mark.parametrize("is_refused", ['".*"', '[^"]+'], ids=["quoted", "unquoted"])
def test_a_store_that_takes_only_one_spelling_of_an_etag(bucket, is_refused):
    first, second, storage = Lease(f"{bucket}/lock"), Lease(f"{bucket}/lock"), storage_for(bucket)
    with refusing(lambda request: re.fullmatch(is_refused, if_match(request)), 412, "PreconditionFailed"):
        assert first.take("")
        first.renew()
        assert not second.take("")
        first.release()
        assert second.take("")
        with pytest.raises(OSError, match="has lost the lock"):
            first.renew()

        storage.write(f"{bucket}/x", bytes(2 * BLOCK_BYTES))
        with storage.open(f"{bucket}/x") as file:
            assert len(file.read()) == 2 * BLOCK_BYTES


def test_a_store_that_refuses_every_etag_is_named_and_not_waited_for(bucket):
    lake, lease = LakeFolder(bucket), Lease(f"{bucket}/lock")
    with lake.lock(pytest.fail):
        assert lease.take("")
    with refusing(if_match, 412, "PreconditionFailed"):
        with pytest.raises(OSError, match="refuses conditional writes"):
            lease.renew()
        with pytest.raises(OSError, match="refuses conditional writes"), lake.lock(lambda: pytest.fail("had to wait")):
            pass


def test_a_renewal_whose_answer_was_lost_does_not_cost_the_lock(bucket):
    lease = Lease(f"{bucket}/lock")
    assert lease.take("")
    copy.copy(lease).renew()
    lease.renew()
    assert not Lease(f"{bucket}/lock").take("")


@contextmanager
def ignoring(condition):
    """Plays a store that does not look at one condition of writes."""

    def drop(operation, arguments):
        if operation == "PutObject":
            arguments.pop(condition, None)

    with before_each_request(drop):
        yield


@pytest.mark.parametrize(("condition", "header"), [("IfMatch", "If-Match"), ("IfNoneMatch", "If-None-Match")])
def test_a_store_that_ignores_a_condition_is_refused_every_time(bucket, tmp_path, condition, header):
    source, lake = small_source(tmp_path / "npz"), f"{bucket}/lake"
    for _ in range(2):
        with ignoring(condition):
            result = graphlake("run", source, "--lake", lake, "--workers", 1)
        assert (result.exit_code, f"ignores {header} on writes" in result.stderr) == (1, True)
    assert urls_under(bucket) == [f"{lake}/_graphlake/lock"]


def test_a_store_is_probed_once_for_each_place_of_a_lake(bucket):
    def writes_to_lock(lake):
        with recorded_requests() as requests, LakeFolder(lake).lock(pytest.fail):
            pass
        return requests.count("PutObject")

    assert [writes_to_lock(f"{bucket}/lake") for _ in range(3)] == [5, 2, 2]
    assert writes_to_lock(copy_tree(f"{bucket}/lake", f"{bucket}/copy")) == 5
