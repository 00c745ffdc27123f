"""Calling a native library in a process of its own, because a bad file can crash the library or hang it.

Loading such a library takes far longer than reading a usual file, and a shard may have only one file. So a worker keeps
the process from one shard to the next. The process ends by itself once no more files come, or with the worker.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import IO, cast

from graphlake.errors import BadFileError
from graphlake.util import isolated_script
from graphlake.util.isolated_script import OUT_OF_MEMORY, RESULT, read_frame, write_frame
from graphlake.util.scratch import scratch_file
from graphlake.util.text import printable

_log = logging.getLogger(__name__)

MAX_SECONDS = 600
"""A library may take this long for one file."""
_IDLE_SECONDS = 2
"""The process waits this long for another file, and then gives its memory back."""
_LONGEST_COMPLAINT = 300
_LAST_WORDS_BYTES = 1 << 16
# The last words of C++, LLVM and the C library when an allocation fails.
_FAILED_ALLOCATION = re.compile("bad_alloc|out of memory|cannot allocate memory", re.IGNORECASE)


class LibraryError(Exception):
    """A library did not read a file. The message is its complaint, or says how its process ended."""

    @property
    def summary(self) -> str:
        """The start of the message, on one line that is safe to print."""
        return printable(" ".join(str(self).split())[:_LONGEST_COMPLAINT])


class IsolatedFunction(threading.local):
    """A function from a line of text and a file's bytes to bytes, which runs in another process.

    Each thread has its own process, so that the threads of a Dask worker do not wait for each other.

    Args:
        name: Such as `package.module:function`. Only the other process imports that module.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._process: _Process | None = None

    def __call__(self, argument: str, file: IO[bytes]) -> bytes:
        """Return what the function makes of a file.

        Raises:
            BadFileError: The function raised that.
            LibraryError: It raised something else, crashed or took too long.
            MemoryError: Its process ran out of memory.
        """
        process, reply = self._process, None
        if process and (process.owner != os.getpid() or not process.stop.alive):
            process = None
        if process:
            reply = process.ask(argument, file)
        # A used process may have been idle too long, or harmed by an earlier file. Only a new one can blame this file.
        if not process or not (reply or process.has_timed_out()):
            self.stop()
            process = self._process = _Process(self._name)
            reply = process.ask(argument, file)
        if not reply:
            cause = process.cause_of_end()
            self.stop()
            raise cause
        label, content = reply
        if label != RESULT:
            raise (BadFileError if label == BadFileError.__name__ else LibraryError)(content.decode(errors="replace"))
        return content

    def stop(self) -> None:
        """End this thread's process, if it has one. The next call starts another."""
        if self._process:
            self._process.stop()
            self._process = None


class _Process:
    """One run of `isolated_script`. It is killed when this object is dropped."""

    def __init__(self, function: str) -> None:
        command = [sys.executable, "-P", isolated_script.__file__, function, str(MAX_SECONDS), str(_IDLE_SECONDS)]
        self.owner = os.getpid()
        # A pipe that nobody reads would fill up and block the process.
        self._printed = scratch_file()
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._printed)
        self.stop = weakref.finalize(self, _stop, self._child, self._printed, self.owner)
        _log.debug("Started process %d for %s.", self._child.pid, function)

    def ask(self, argument: str, file: IO[bytes]) -> tuple[str, bytes] | None:
        """Return the reply, or None if the process has ended."""
        try:
            with suppress(BrokenPipeError):
                write_frame(cast(IO[bytes], self._child.stdin), argument, file)
            return read_frame(cast(IO[bytes], self._child.stdout))
        except BaseException:
            self.stop()  # Otherwise the next file would get the reply to this one.
            raise

    def has_timed_out(self) -> bool:
        """Ask this only of a process that has ended."""
        return self._child.wait() == -signal.SIGALRM

    def cause_of_end(self) -> Exception:
        """The kernel ends a process with SIGKILL when memory runs out. A bad file never causes that signal."""
        if self.has_timed_out():
            return LibraryError(f"it took over {MAX_SECONDS} seconds")
        status = self._child.wait()
        self._printed.seek(max(0, self._printed.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        last_words = self._printed.read().decode(errors="replace").strip()
        if status in (OUT_OF_MEMORY, -signal.SIGKILL) or _FAILED_ALLOCATION.search(last_words):
            return MemoryError()
        if status < 0:
            return LibraryError(f"it crashed with signal {-status}")
        return LibraryError(last_words.rpartition("\n")[2] or f"it ended with status {status}")


def _stop(child: subprocess.Popen[bytes], printed: IO[bytes], owner: int) -> None:
    """A fork inherits the object, but must leave the process to its owner."""
    if os.getpid() == owner:
        with suppress(BrokenPipeError), printed, child:
            child.kill()
