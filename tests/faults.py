"""Stopping a run as a kill or a full disk would, and what a failed download leaves."""

import itertools
import os
import shutil
from functools import partial

import duckdb
import polars as pl
import pyarrow as pa

from graphlake.storage import local

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
ON_A_MARKER = (duckdb.InvalidInputException, pl.exceptions.ComputeError, pa.ArrowInvalid)
"""What readers raise for a folder that is changing file by file."""


class Killed(BaseException):
    pass


def fail_from(patch, step, error):
    """Every change to the disk fails from the given one on, so that no handler can tidy up."""
    steps = itertools.count()

    def guarded(change, *arguments, **options):
        if next(steps) >= step:
            raise error
        return change(*arguments, **options)

    for module, name in [(os, "rename"), (local, "_link"), (local, "exchange"), (shutil, "rmtree"), (os, "unlink")]:
        patch.setattr(module, name, partial(guarded, getattr(module, name)))
