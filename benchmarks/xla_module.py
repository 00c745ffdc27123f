"""Time and peak memory of the whole `graphlake run` on one generated XLA module, at three sizes.

Fails if 400,000 instructions take 30 s or 800 MB, or if at the limit of 2,000,000 each costs over 1.5 times as much.
The tiny module gives the fixed cost of a run.
"""

import sys
import tempfile
from pathlib import Path

from installs import Cost, Install
from programs import write_large_module

SIZES = (100, 400_000, 1_999_000)
LIMIT = Cost(seconds=30, megabytes=800)
MOST_GROWTH = 1.5


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        install, lake = Install.this(Path(scratch)), Path(scratch, "lake")
        costs = []
        for size in SIZES:
            write_large_module(module := Path(scratch, str(size)), size)
            costs.append(cost := min(install.run_anew(module, lake) for _ in range(2)))  # The first may compile.
            print(f"{size:>9,} instructions: {cost.seconds:5.1f} s, {cost.megabytes:4.0f} MB", flush=True)
    fixed, large, largest = costs
    if large.seconds >= LIMIT.seconds or large.megabytes >= LIMIT.megabytes:
        sys.exit("over the limit")
    if largest.seconds - fixed.seconds > MOST_GROWTH * SIZES[2] / SIZES[1] * (large.seconds - fixed.seconds):
        sys.exit("it grows faster than the module")


if __name__ == "__main__":
    main()
