"""A script that calls one function on one file after another, until none has come for a while.

Its arguments are the function's name, the seconds that one file may take, and the seconds to wait for the next. A
request on standard input and a reply on standard output are each one frame: a line with a label and a length, then that
many bytes. A request's label is the function's first argument. A reply's is `RESULT`, or the name of an exception.
"""

import ctypes
import io
import os
import pkgutil
import re
import select
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import IO

RESULT = "result"
OUT_OF_MEMORY = 3
"""The exit status that blames the memory, not the file."""
_PIECE_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1
# This is how the system's loader says that a library itself does not fit.
_FAILED_TO_LOAD = re.compile("failed to map segment|cannot map|[Cc]annot allocate")


def write_frame(stream: IO[bytes], label: str, file: IO[bytes]) -> None:
    """Send a file in pieces, so that only the receiver holds all of it. Raises OSError if it shrinks meanwhile."""
    left = file.seek(0, os.SEEK_END)
    file.seek(0)
    stream.write(f"{label} {left}\n".encode())
    while left:
        if not (piece := file.read(min(left, _PIECE_BYTES))):
            raise OSError("it changed while it was being read")
        left -= stream.write(piece)
    stream.flush()


def read_frame(stream: IO[bytes]) -> tuple[str, bytes] | None:
    """Return the label and the content, or None if the other process ended before it had written them."""
    line = re.fullmatch(rb"(.+) (\d+)\n", stream.readline())
    if not line:
        return None
    content = stream.read(int(line[2]))
    return (line[1].decode(), content) if len(content) == int(line[2]) else None


def _reply_to(function: str, argument: str, content: bytes) -> tuple[str, bytes]:
    try:
        return RESULT, pkgutil.resolve_name(function)(argument, content)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and _FAILED_TO_LOAD.search(str(error)):
            raise MemoryError from None
        return type(error).__name__, str(error).encode(errors="replace")


def _let_the_kernel_end_this_process() -> None:
    """No Python code runs while a library is stuck in a file, so signals must end the process without a handler."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _import_own_package() -> None:
    """The function must come from the copy of graphlake that holds this script, whether that is installed or not."""
    sys.path.insert(0, str(Path(__file__).parents[2]))
    import_module("graphlake")
    del sys.path[0]


def _serve(function: str, seconds_for_a_file: float, idle_seconds: float) -> None:
    _let_the_kernel_end_this_process()
    _import_own_package()
    # Whatever the library prints must not get between the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while request := read_frame(sys.stdin.buffer):
        signal.setitimer(signal.ITIMER_REAL, seconds_for_a_file)
        label, content = _reply_to(function, *request)
        signal.setitimer(signal.ITIMER_REAL, 0)
        write_frame(replies, label, io.BytesIO(content))
        del request, content
        readable, _, _ = select.select([sys.stdin], [], [], idle_seconds)
        if not readable:
            return


if __name__ == "__main__":
    try:
        _serve(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
    except MemoryError:
        sys.exit(OUT_OF_MEMORY)
