"""How long work tells whoever is watching what it does."""

from collections.abc import Callable


class Observer:
    """An observer hears of a run's progress. This one ignores it; the terminal and Dagster show what they can."""

    def begin(self, label: str, total_bytes: int) -> Callable[[int], None]:
        """Hear that work begins. Return a function that any thread can tell how many more bytes are done."""
        return lambda done_bytes: None

    def note(self, message: str) -> None:
        """Hear of something that went as it should."""

    def warn(self, message: str) -> None:
        """Hear of something that the user should know."""
