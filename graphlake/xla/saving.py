"""Getting a proto out of JAX."""

import os
from typing import Any

from graphlake.errors import GraphlakeError
from graphlake.storage import absolute, storage_for


def save(lowered_or_compiled: Any, path: str | os.PathLike[str]) -> None:
    """Write a JAX program as a proto with its source lines. This needs JAX 0.4.30 or newer.

    Args:
        lowered_or_compiled: `jax.jit(f).lower(*args)` for the program as it was written, or that with `.compile()` for
            the program as it runs. Only the latter has a schedule, and so a real peak of memory.
        path: A local path or an `s3://` URL that ends in `.pb`.

    Raises:
        GraphlakeError: The path has another suffix, or the program is not one module of JAX.

    Example:
        graphlake.xla.save(jax.jit(step).lower(state, batch).compile(), "programs/step.pb")
    """
    target = absolute(path)
    if not target.lower().endswith(".pb"):
        raise GraphlakeError(f"A run would not find {target}. Give a name that ends in .pb.")
    storage_for(target).write(target, _module_of(lowered_or_compiled).as_serialized_hlo_module_proto())


def _module_of(program: Any) -> Any:
    if hasattr(program, "runtime_executable"):
        modules = executable.hlo_modules() if (executable := program.runtime_executable()) else []
        if len(modules) != 1:
            raise GraphlakeError(f"The compiled program has {len(modules)} modules, not one. Save the lowered one.")
        return modules[0]
    if hasattr(program, "compiler_ir"):
        return program.compiler_ir("hlo")
    raise GraphlakeError(
        f"Cannot save a {type(program).__name__}. Give jax.jit(f).lower(*args), or that with .compile()."
    )
