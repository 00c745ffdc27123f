"""Reading a submission as programs, people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphlake.errors import BadFileError, GraphlakeError
from graphlake.submission import HEADER
from graphlake.util.arrays import Ints
from graphlake.util.stand_ins import HEAD_BYTES, refuse_stand_in
from graphlake.util.text import text_of

_SEPARATORS = ",;\t|"
_CONFIG_ID = re.compile(r"[0-9]{1,18}(\.0*)?")
_LONGEST_FIELD = 2**31 - 1
_ARCHIVE_MARKS = (b"PK\3\4", b"\x1f\x8b")


@dataclass(frozen=True)
class SubmissionRow:
    number: int
    """Counted from 1 at the top of the file, as a spreadsheet does."""
    written_id: str
    """With any white space at its end, which may belong to the graph's name."""
    top_configs: str
    """The list as written, not yet checked."""

    @property
    def id(self) -> str:
        return self.written_id.rstrip()

    def ranking(self, num_configs: int, may_be_padded: bool = False) -> Ints:
        """The listed `config_id`s, fastest first: at least one, each in range and none twice.

        Padding is zeros after a complete list, which the dataset's tile baseline adds to reach ten entries.
        """
        words = [word.strip() for word in self.top_configs.rstrip("; ").split(";")]
        if words == [""]:
            raise BadFileError("lists no configs")
        for word in words:
            if not _CONFIG_ID.fullmatch(word):
                raise BadFileError(f"{word[:30]!r} is no config index; join whole numbers from 0 with ';'")
        ranking = np.array([int(word.partition(".")[0]) for word in words])
        if may_be_padded and not ranking[num_configs:].any():
            ranking = ranking[:num_configs]
        if ranking.max() >= num_configs:
            raise BadFileError(f"index {ranking.max()} is out of range; the configs are 0 to {num_configs - 1}")
        counts = np.bincount(ranking)
        if counts.max() > 1:
            raise BadFileError(f"index {counts.argmax()} is listed more than once")
        return ranking


@dataclass(frozen=True)
class _Header:
    number: int
    separator: str
    id_column: int
    list_column: int
    width: int
    """Columns up to the last one that has a name."""

    def row_of(self, number: int, cells: list[str]) -> SubmissionRow:
        cells = cells + [""] * (self.width - len(cells))
        # A list that holds the separator and has no quotes spills into the cells after the last column.
        end = None if self.list_column == self.width - 1 else self.list_column + 1
        listed = self.separator.join(cell.strip() for cell in cells[self.list_column : end]).rstrip(self.separator)
        return SubmissionRow(number, cells[self.id_column].lstrip(), listed)


def read_typed_file(path: Path) -> str:
    """The text of a submission or of its indices."""
    content = path.read_bytes()
    try:
        refuse_stand_in(content[:HEAD_BYTES])
    except BadFileError as error:
        raise GraphlakeError(f"{path}: {error}") from error
    if content.startswith(_ARCHIVE_MARKS):
        raise GraphlakeError(f"{path}: it is an archive or a saved model, not text; give the CSV or JSON file itself")
    return text_of(content)


def read_submission(path: Path) -> list[SubmissionRow]:
    """The rows below the header, without the empty ones."""
    text = read_typed_file(path)
    # The list of a graph with 100,040 configs is over four times the csv module's default limit.
    usual_limit = csv.field_size_limit(_LONGEST_FIELD)
    try:
        header = _find_header(text)
        if header is None:
            raise GraphlakeError(
                f"{path}: no header row; a submission is a CSV file that starts with ID,TopConfigs, "
                "like the submission.csv of `graphlake train`"
            )
        records = _records(text, header.separator)
        filled = ((number, cells) for number, cells in records if "".join(cells).strip())
        rows = [header.row_of(number, cells) for number, cells in filled if number > header.number]
    finally:
        csv.field_size_limit(usual_limit)
    if not rows:
        raise GraphlakeError(f"{path}: no rows below the header")
    return rows


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return enumerate(reader, start=1)


def _find_header(text: str) -> _Header | None:
    """The separator is the one that splits some row into both of the column names."""
    id_name, list_name = (name.casefold() for name in HEADER)
    for separator in _SEPARATORS:
        for number, cells in _records(text, separator):
            names = [re.sub(r"[\s_-]", "", cell).casefold() for cell in cells]
            if id_name in names and list_name in names:
                width = max(column for column, name in enumerate(names, start=1) if name)
                return _Header(number, separator, names.index(id_name), names.index(list_name), width)
    return None
