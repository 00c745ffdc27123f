"""The life of a library's process. A stand-in for jaxlib runs each text as Python, and answers with its process id."""

import io
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from graphlake.util import isolation
from graphlake.util.isolation import LibraryError
from graphlake.xla.text import proto_of
from tests.lakes import build, graph_ids, only_stages
from tests.xla.modules import written

STAND_IN = b"""
import os, signal, types

def hlo_module_from_text(text):
    exec(text, globals())
    return types.SimpleNamespace(as_serialized_hlo_module_proto=lambda: str(os.getpid()).encode())
"""
# No signal handler and no other thread runs during this call, just as during jaxlib's.
STUCK = "import ctypes; ctypes.PyDLL(None).sleep(600)"


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 600)
    proto_of.stop()
    yield
    proto_of.stop()


@pytest.fixture
def process_for(tmp_path, monkeypatch):
    written(tmp_path / "site/jaxlib/__init__.py", b"")
    written(tmp_path / "site/jaxlib/_hlo.py", STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    return lambda text="": int(proto_of("hlo", io.BytesIO(text.encode())))


def comes_true(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_one_process_outlasts_complaints_and_whatever_it_prints(process_for):
    first = process_for("os.write(1, bytes(200_000)); os.write(2, bytes(200_000))")
    with pytest.raises(LibraryError, match="no such opcode"):
        process_for("raise ValueError('no such opcode')")
    assert process_for() == first


@pytest.mark.parametrize(
    ("text", "error"), [("os.abort()", LibraryError), ("raise MemoryError", MemoryError), (STUCK, LibraryError)]
)
def test_a_text_that_ends_the_process_costs_only_itself(process_for, text, error):
    first = process_for()
    with pytest.raises(error):
        process_for(f"signal.setitimer(signal.ITIMER_REAL, 0.3)\n{text}" if text == STUCK else text)
    assert not psutil.pid_exists(first)
    assert process_for() != first


def test_a_text_is_not_blamed_for_what_an_earlier_one_left_behind(process_for):
    first = process_for("is_harmed = True")
    assert process_for("if 'is_harmed' in globals(): os.abort()") != first


def test_an_idle_process_ends_and_the_next_text_starts_another(process_for, monkeypatch):
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 0)
    first = process_for()
    assert comes_true(lambda: has_ended(first))
    assert process_for("#" * 200_000) != first


def test_a_thread_has_its_own_process_which_ends_with_it(process_for):
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(process_for).result()
    assert process_for() != other
    assert comes_true(lambda: has_ended(other))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_its_parents_process_alone(process_for):
    first = process_for()
    fork = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(process_for() == first))
    fork.start()
    fork.join()
    assert (fork.exitcode, process_for()) == (0, first)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a stuck process ends at its time limit")
def test_a_stuck_process_ends_when_its_parent_is_killed(process_for, tmp_path):
    started = tmp_path / "started"
    text = f"open({str(started)!r}, 'w').close(); {STUCK}"
    script = "import io, sys; from graphlake.xla.text import *; proto_of('hlo', io.BytesIO(sys.argv[1].encode()))"
    with subprocess.Popen([sys.executable, "-c", script, text]) as parent:
        try:
            assert comes_true(started.exists)
            [child] = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    assert comes_true(lambda: has_ended(child.pid))


@pytest.mark.integration
def test_the_texts_of_a_dump_share_one_process(tmp_path, caplog):
    for size in range(1, 6):
        written(tmp_path / f"dump/{size}.hlo", b"ENTRY main { x = f32[%d] parameter(0) }" % size)
    with caplog.at_level("DEBUG", isolation.__name__):
        build(tmp_path / "dump", tmp_path / "lake", stages=only_stages("xla_ingest"))
    assert len(graph_ids(tmp_path / "lake")) == 5
    assert caplog.text.count("Started process") == 1
