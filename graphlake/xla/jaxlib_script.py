"""A script: text on standard input, and its HloModuleProto, or else the complaint, on standard output.

jaxlib's parsers are private, and move between releases.
"""

import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

OUT_OF_MEMORY = 3
"""The exit status that blames the memory, not the text."""
_HOMES = ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension")


def _from_jaxlib(name: str) -> Any:
    for home in _HOMES:
        with suppress(ModuleNotFoundError, AttributeError):
            return getattr(import_module(home), name)
    raise ImportError(f"this release has no {name} in {' or '.join(_HOMES)}")


def _converted(content: bytes, language: str) -> bytes:
    if language == "hlo":
        module = _from_jaxlib("hlo_module_from_text")(content.decode())
    else:
        module = _from_jaxlib("mlir").mlir_module_to_xla_computation(content, use_tuple_args=False, return_tuple=False)
    return bytes(module.as_serialized_hlo_module_proto())


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_converted(sys.stdin.buffer.read(), sys.argv[1]))
    except MemoryError:
        sys.exit(OUT_OF_MEMORY)
    except Exception as error:
        # This is how the system's loader says that jaxlib itself does not fit.
        if isinstance(error, ImportError) and re.search(
            "failed to map segment|cannot map|[Cc]annot allocate", str(error)
        ):
            sys.exit(OUT_OF_MEMORY)
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(1)
