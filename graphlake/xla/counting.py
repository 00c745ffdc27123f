"""Refusing a module with too many instructions before it is parsed, which takes about ten times its file's size."""

import re

from graphlake.errors import BadFileError
from graphlake.xla.limits import MAX_INSTRUCTIONS
from graphlake.xla.schema import Message, parse

_LEAST_BYTES_OF_AN_INSTRUCTION = 2
_INSTRUCTION_IN_TEXT = re.compile(rb"^[ \t]*+(?:ROOT )?%?[\w.-]++ = ", re.MULTILINE)


def check_instructions(count: int) -> None:
    """Raise BadFileError if a file has more instructions than the limit."""
    if count > MAX_INSTRUCTIONS:
        raise BadFileError(f"it has {count:,} instructions, past the limit of {MAX_INSTRUCTIONS:,}")


def num_instructions(module: Message) -> int:
    return sum(len(computation.instructions) for computation in module.computations)


def parse_within_limit(message: str, content: bytes) -> Message:
    """Do as `parse` for a module or a container of modules, after counting its instructions."""
    if len(content) > MAX_INSTRUCTIONS * _LEAST_BYTES_OF_AN_INSTRUCTION:
        check_instructions(_count_in_proto(message, content))
    return parse(message, content)


def check_hlo_text(text: bytes) -> None:
    """Raise BadFileError if a text has too many lines that each define an instruction."""
    if text.count(b" = ") > MAX_INSTRUCTIONS:
        check_instructions(sum(1 for _ in _INSTRUCTION_IN_TEXT.finditer(text)))


def _count_in_proto(message: str, content: bytes) -> int:
    outline = parse(f"{message}Outline", content)
    if message == "TuningData":
        return sum(num_instructions(each.module) for each in outline.modules)
    return num_instructions(outline if message == "Module" else outline.module)
