"""Compiled loops."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphlake.arrays import Array

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function with Numba at its first call, and keep the machine code on disk.

    Commands that run no kernel thus never import Numba. The price is that one kernel cannot call another.
    """

    @functools.cache
    def compiled() -> Callable[P, R]:
        import numba

        machine_code: Callable[P, R] = numba.njit(cache=True, nogil=True)(function)
        return machine_code

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return compiled()(*args, **kwargs)

    return call


def read_only(array: Array) -> Array:
    """A view for a kernel's input. Numba would compile twice for arrays that are only sometimes writable."""
    view = array.view()
    view.flags.writeable = False
    return view
