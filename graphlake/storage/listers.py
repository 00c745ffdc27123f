"""Noticing that another program is listing a folder.

DuckDB and PyArrow list a folder in two steps: they read its names, and then look each name up. They pass over a name
that is gone by then, without an error. A folder that is swapped between the two steps gives them only some of its rows.
"""

import os
import time
from pathlib import Path

WATCH_SECONDS = 0.02
"""A reader that read a folder's names longer ago than this is taken to have looked them up."""


class ListingWatch:
    """Watches a folder, and the folders directly in it, from the moment that it is made.

    It goes by their access times, so it sees nothing on a disk that is mounted with `noatime`.
    """

    def __init__(self, folder: Path) -> None:
        # A reader comes to the outer folder first, so that one is looked at last.
        self._folders = [*(path for path in folder.iterdir() if path.is_dir()), folder] if folder.is_dir() else []
        for each in self._folders:
            # Most disks record an access only if it is the first since the folder's last change.
            os.utime(each)
        self._times = self._access_times()
        self._end = time.monotonic() + WATCH_SECONDS

    def saw_a_reader(self) -> bool:
        """Return whether one of the folders was listed. It waits until they have been watched for long enough."""
        time.sleep(max(0, self._end - time.monotonic()))
        return self._access_times() != self._times

    def _access_times(self) -> list[int]:
        return [folder.stat().st_atime_ns for folder in self._folders]
