"""What a lake remembers between runs."""

from collections.abc import Mapping
from typing import Any

import msgspec

from graphlake.lake.splits import DEFAULT_SPLIT
from graphlake.storage import is_under


class Source(msgspec.Struct, frozen=True):
    """A folder, file or archive that the lake follows."""

    path: str
    split: str
    """The split of the files whose folder names none."""
    is_split_chosen: bool = False
    """Whether the user gave `split`."""

    @property
    def has_default_split(self) -> bool:
        return self.split == DEFAULT_SPLIT and not self.is_split_chosen

    def covers(self, other: "Source") -> bool:
        """Return whether the other source lies in this one, and says nothing else of its files' split."""
        has_same_split = (self.split, self.has_default_split) == (other.split, other.has_default_split)
        return has_same_split and is_under(other.path, self.path)


class LakeSettings(msgspec.Struct, frozen=True):
    """The content of `settings.json`: what the user has told the lake, which holds until it is changed."""

    sources: list[Source] = []
    options: dict[str, Any] = {}
    """The options that were set. Each stage has defaults for its own."""
    tables: list[str] = []
    """The tables that the last run knew of, built or not."""

    def options_after(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options with some changed. An option with named entries keeps those that a change leaves out."""
        merged = {
            name: {**self.options.get(name, {}), **value} if isinstance(value, Mapping) else value
            for name, value in changes.items()
        }
        return self.options | merged
