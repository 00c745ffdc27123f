"""Time and peak memory of `graphlake memory` and `graphlake cost` on a file, without a lake.

Fails if the median of either takes 1.5 s or more. Give the file, such as a compiled train step of a few hundred kB.
"""

import sys
import tempfile
from pathlib import Path

from installs import Install

LIMIT_SECONDS = 1.5


def main(path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        install, medians = Install.this(Path(scratch)), []
        for command in ("memory", "cost"):
            seconds, megabytes = install.median_cost_of(command, path)
            print(f"{command:>6}: {seconds:4.2f} s, {megabytes:4.0f} MB", flush=True)
            medians.append(seconds)
    if max(medians) >= LIMIT_SECONDS:
        sys.exit("over the limit")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
