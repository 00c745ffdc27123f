"""Reading graphs straight from the files at a path. No lake is needed, and nothing is written."""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice

from graphlake.engine.registry import Registry
from graphlake.engine.without_lake import tables_of
from graphlake.errors import BadFileError, GraphlakeError
from graphlake.lake.settings import Source
from graphlake.lake.splits import DEFAULT_SPLIT
from graphlake.reader.found import FoundGraph, GraphKey, Question
from graphlake.reader.origins import GraphOrigin
from graphlake.sources.archives import file_at
from graphlake.sources.catalog import SourceFile
from graphlake.sources.scan import scan_sources
from graphlake.storage import absolute, storage_for
from graphlake.util.columns import texts
from graphlake.util.text import listed

# A path may go on into an archive or to one graph of a file, after a slash, or to a computation of Kaldi's, after `#`.
_SEPARATOR = re.compile(r"[/#]")
_MOST_LISTED = 10


def source_of(path: str) -> str | None:
    """Return the file or the folder at a path, or the file that the path leads into, or else None."""
    whole = absolute(path)
    if storage_for(whole).exists(whole):
        return whole
    first = len(whole) - len(path.rstrip("/")) if whole.endswith(path.rstrip("/")) else 0
    ends = [found.start() for found in _SEPARATOR.finditer(whole, max(first + 1, len("s3://b")))]
    existing = next((whole[:end] for end in reversed(ends) if storage_for(whole).exists(whole[:end])), None)
    return existing if existing and file_at(existing) else None


class GraphFiles:
    """The graphs at a path. Iterate over them once; each file is read when its turn comes.

    Args:
        path: As the user typed it.
        source: What `source_of` gave for it.
        options: The options of a run that are not to have their defaults.

    Raises:
        GraphlakeError: The source holds no file that graphlake reads.
    """

    def __init__(
        self, path: str, source: str, registry: Registry, question: Question, options: Mapping[str, object]
    ) -> None:
        self._options = options
        self.path, self._whole, self._registry, self._question = path, absolute(path), registry, question
        self._is_folder = not file_at(source)
        finders = [each.finder for each in registry.formats]
        scan = scan_sources(None, [Source(source, DEFAULT_SPLIT)], finders, settle_seconds=0)
        if scan.errors:
            raise GraphlakeError("\n".join([*scan.errors.values(), *scan.warnings]))
        self.warnings = scan.warnings
        refused = (each for each in chain(*scan.refused.values()) if self._is_on_the_way(each.source_path))
        self.rejections = [f"{self._shown(each.source_path)}: {each.cause}" for each in refused]
        """`<file>: <cause>` for each file that could not be read, so far."""
        files = [(name, file) for name, files in scan.files.items() for file in files if self._is_on_the_way(file.path)]
        self.earlier_forms = {path for each in finders for path in each.earlier_forms(f.path for _, f in files)}
        """The files that are left out, because another has the same program after it was compiled."""
        files = sorted((each for each in files if each[1].path not in self.earlier_forms), key=lambda e: e[1].path)
        self._passed_over: list[str] = []
        self._rest = (graph for collection, file in files for graph in self._graphs_in(collection, file))
        self._first = list(islice(self._rest, 2))
        if not self._first:
            raise GraphlakeError("\n".join(self.rejections) or self._why_none())

    def __iter__(self) -> Iterator[FoundGraph]:
        return chain(self._first, self._rest)

    @property
    def only(self) -> FoundGraph | None:
        """The graph, if the path names exactly one. A folder names a list, however short."""
        return self._first[0] if len(self._first) == 1 and not (self._is_folder or self.rejections) else None

    def the_one(self) -> FoundGraph:
        """Return the one graph at the path. Raises GraphlakeError, which lists the choices, if there are several."""
        if len(self._first) == 1 and not self.rejections:
            return self._first[0]
        choices = listed([*(graph.name for graph in self), *self.rejections], _MOST_LISTED, as_lines=True)
        raise GraphlakeError(f"{self.path} holds several graphs. Choose one:{choices}")

    def _graphs_in(self, collection: str, file: SourceFile) -> Iterator[FoundGraph]:
        question, holds = self._question, self._registry.format_of[collection].holds(collection)
        if question.holds and question.holds not in holds:
            return
        try:
            rows, warnings = tables_of(self._registry, collection, file, question.all_tables, self._options)
        except (BadFileError, MemoryError) as error:
            self.rejections.append(f"{self._shown(file.path)}: {str(error) or 'it does not fit in memory'}")
            return
        origin = GraphOrigin(file.path, "unchanged", [f"{self._shown(file.path)}: {each}" for each in warnings])
        listing = next(filter(rows.num_rows, question.listings), None)
        for graph_id in texts(rows.read(listing), "graph_id") if listing else []:
            path = file.path + graph_id.removeprefix(file.graph_id)
            if _leads_to(self._whole, path):
                key = GraphKey(collection, file.split, graph_id)
                yield FoundGraph(key, self._shown(path), origin, holds, lambda: nullcontext(rows))
            else:
                self._passed_over.append(self._shown(path))

    def _why_none(self) -> str:
        if self._passed_over:
            choices = listed(self._passed_over, _MOST_LISTED, as_lines=True)
            return f"There is no {self._question.noun} {self.path}. Its file has:{choices}"
        return f"There is no {self._question.noun} in {self.path}."

    def _is_on_the_way(self, path: str) -> bool:
        return _leads_to(self._whole, path) or _leads_to(path, self._whole)

    def _shown(self, path: str) -> str:
        """Spell a path as the user spelled theirs, as far as the two agree."""
        typed = self.path.rstrip("/")
        if _leads_to(self._whole, path):
            return typed + path.removeprefix(self._whole.rstrip("/"))
        start = self._whole.removesuffix(typed)
        return path.removeprefix(start) if start != self._whole else path


def _leads_to(start: str, path: str) -> bool:
    """Whether a path is `start`, or goes on from there."""
    start = start.rstrip("/")
    return path == start or (path.startswith(start) and bool(_SEPARATOR.match(path, len(start))))
