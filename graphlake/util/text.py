"""Text from outside, such as typed files and file names: reading it, and showing it so that it stays text."""

import json
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def text_of(content: bytes) -> str:
    """A typed file (CSV, JSON, a config) in UTF-8, -16 or -32. Bytes of another encoding spoil only themselves."""
    return content.decode(json.detect_encoding(content), errors="replace")


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which a terminal would obey or choke on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """Do as `printable`, but keep line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def markdown_text(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", printable(text))


def sql_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_units(count: float, unit: str) -> str:
    """Show a count to three digits, with the prefix for its power of 1,000."""
    rounded = float(f"{count:.3g}")
    power = sum(rounded >= 1000**each for each in range(1, 6))
    return f"{rounded / 1000**power:g} {('', 'k', 'M', 'G', 'T', 'P')[power]}{unit}"


def byte_size(count: float) -> str:
    return in_units(count, "B")


def share_of(part: int, whole: int) -> str:
    return f"{part / max(whole, 1):.1%}"


def listed(items: Sequence[T], most: int, show: Callable[[T], str] = str, *, as_lines: bool = False) -> str:
    """The first few, and how many more there are. Each line starts with a line break."""
    shown, rest = list(map(show, items[:most])), [f"and {len(items) - most:,} more"] * (len(items) > most)
    return "".join(f"\n  {line}" for line in shown + rest) if as_lines else " ".join([", ".join(shown), *rest])


def is_unicode(text: str) -> bool:
    """False for a file name with bytes that are no UTF-8, which neither Parquet nor JSON can hold."""
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)
