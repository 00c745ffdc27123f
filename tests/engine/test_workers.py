import os
import subprocess
import sys
import time

import pytest

from graphlake.engine.workers import Workers

GROWING_WORK = """
import os, time
from graphlake.engine.workers import Workers

def grow():
    os.__dict__.setdefault("kept", []).append(b"x" * 350_000_000)
    time.sleep(1.1)  # loky measures a worker at most once a second.
    return os.getpid()

if __name__ == "__main__":
    with Workers(2) as workers:
        print(len(set(workers.map("growing", grow, [((), 1)] * 6))))
"""


@pytest.mark.integration
def test_a_worker_that_has_grown_is_replaced_without_a_warning(tmp_path):
    pytest.importorskip("psutil", reason="loky measures its workers only with psutil")
    (script := tmp_path / "script.py").write_text(GROWING_WORK)
    result = subprocess.run([sys.executable, script], capture_output=True, encoding="utf-8")
    assert (result.stderr, int(result.stdout) > 2) == ("", True)


UNGUARDED_SCRIPT = """
import logging, os, threading
from graphlake.engine.workers import Workers

def work():
    logging.getLogger("graphlake.test").info("in a worker")
    return os.getpid()

logging.basicConfig(level="INFO", format="%(message)s")
logged = threading.Event()
logging.getLogger("graphlake.test").addFilter(lambda record: logged.set() or True)
print("started")
with Workers(2) as workers:
    print(workers.map("work", work, [((), 1)]) != [os.getpid()], logged.wait(60))
"""


@pytest.mark.integration
def test_a_script_needs_no_main_guard_and_hears_what_its_workers_log(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    assert subprocess.check_output([sys.executable, script], text=True) == "started\nTrue True\n"


@pytest.mark.integration
def test_the_driver_helps_only_while_other_work_keeps_every_worker_busy(tmp_path):
    def block():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    def process_of_a_call():
        batch = workers.submit("urgent", os.getpid, [((), 1)], may_run_in_driver=True)
        workers.wait(batch)
        return batch.results()[0]

    with Workers(2) as workers:
        blocking = workers.submit("blocking", block, [((), 1)] * 2)
        assert process_of_a_call() == os.getpid()
        (tmp_path / "go").touch()
        workers.wait(blocking)
        assert process_of_a_call() != os.getpid()
