"""Config lines: a keyword, then `key=value` items. Configs consist of them, and models hold their nodes as such."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphlake.errors import BadFileError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
INT32 = range(-(1 << 31), 1 << 31)

_KEY = re.compile(rf"({NAME.pattern})=")
_NEXT_KEY = re.compile(r"\s[^\s=]*=")
_BLANKS = re.compile(r"\s*")


class Settings(dict[str, str]):
    """The items of a line, or the tags of a component in a model, spelled as in a config."""

    def text(self, key: str) -> str:
        if key not in self:
            raise BadFileError(f"{key}= is missing")
        return self[key]

    def name(self, key: str) -> str:
        if not NAME.fullmatch(name := self.text(key)):
            raise BadFileError(f"'{name}' is not a valid name: use a letter or _, then letters, digits, _, - and .")
        return name

    def integer(self, key: str, default: int | None = None, least: int | None = None) -> int:
        if default is not None and key not in self:
            return default
        return whole_number(self.text(key), key, least)

    def integers(self, key: str) -> list[int]:
        return [whole_number(word, key) for word in re.split("[,:]", self.text(key))]

    def flag(self, key: str, default: bool) -> bool:
        if key not in self:
            return default
        if not self[key].lower().startswith(("t", "f")):
            raise BadFileError(f"{key} must be true or false, not '{self[key]}'")
        return self[key].lower().startswith("t")


@dataclass(frozen=True)
class Line:
    place: str
    """How to name the line in an error."""
    keyword: str
    items: str


def config_lines(lines: Iterable[str], label: str = "line") -> Iterator[Line]:
    """The lines that hold something, without their comments."""
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split(maxsplit=1):
            yield Line(f"{label} {number}", words[0], "".join(words[1:]).strip())


def parse_settings(items: str) -> Settings:
    settings = Settings()
    position = 0
    while position < len(items):
        if not (key := _KEY.match(items, position)):
            raise BadFileError(f"expected key=value, found '{items[position : position + 40]}'")
        if key[1] in settings:
            raise BadFileError(f"{key[1]}= is given twice")
        settings[key[1]], end = _value_at(items, key.end())
        blanks = _BLANKS.match(items, end)
        position = blanks.end() if blanks else end
    return settings


def _value_at(items: str, start: int) -> tuple[str, int]:
    """A value and where it ends. One without quotes may hold blanks, and runs up to the next key."""
    if items.startswith(("'", '"'), start):
        end = items.find(items[start], start + 1)
        if end < 0:
            raise BadFileError(f"the quote {items[start]} is never closed")
        return items[start + 1 : end], end + 1
    next_key = _NEXT_KEY.search(items, start)
    end = next_key.start() if next_key else len(items)
    return items[start:end].strip(), end


def whole_number(word: str, what: str, least: int | None = None) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", word.strip()) or int(word) not in INT32:
        raise BadFileError(f"{what} must be a 32-bit whole number, not '{word}'")
    if least is not None and int(word) < least:
        raise BadFileError(f"{what} must be at least {least}, not {word}")
    return int(word)
