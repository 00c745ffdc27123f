"""Writing a page to its file."""

import os

from graphlake.errors import GraphlakeError
from graphlake.report.page import Page, as_html
from graphlake.storage import storage_for
from graphlake.storage.local import native


def require_regular_file(out: str) -> None:
    """The page is written in one step, which would replace a device or a pipe."""
    if os.path.exists(native(out)) and not os.path.isfile(native(out)):
        raise GraphlakeError(f"{out} is not a regular file. Choose another --out.")


def save_page(page: Page, out: str) -> None:
    """Needs the `report` extra."""
    from plotly.offline import get_plotlyjs

    storage_for(out).write(out, as_html(page, get_plotlyjs()).encode())
