"""How long work tells whoever is watching what it does."""

from collections.abc import Callable


class Observer:
    """Ignores everything. The terminal and Dagster each override what they can show."""

    def begin(self, label: str, total_bytes: int) -> Callable[[int], None]:
        """Returns what to call, from any thread, with the bytes of each piece that finishes."""
        return lambda done_bytes: None

    def note(self, message: str) -> None:
        """Hear of something that went as it should."""

    def warn(self, message: str) -> None:
        pass
