"""Turning a text into an HloModuleProto with jaxlib. This runs in a process of its own, since bad text can abort it."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

# jaxlib's parsers are private, and move between releases.
_HOMES = ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension")


def proto_of(language: str, text: bytes) -> bytes:
    """Convert HLO text if the language is `hlo`, and otherwise StableHLO."""
    os.environ.pop("XLA_FLAGS", None)  # They may be meant for another release, and a flag that is unknown is fatal.
    if language == "hlo":
        module = _from_jaxlib("hlo_module_from_text")(text.decode())
    else:
        module = _from_jaxlib("mlir").mlir_module_to_xla_computation(text, use_tuple_args=False, return_tuple=False)
    return bytes(module.as_serialized_hlo_module_proto())


def _from_jaxlib(name: str) -> Any:
    for home in _HOMES:
        with suppress(ModuleNotFoundError, AttributeError):
            return getattr(import_module(home), name)
    raise ImportError(f"this release has no {name} in {' or '.join(_HOMES)}")
