"""A source format from one function that reads a file into a `Program`."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, cast

from graphlake.engine.format import FileReader, Format
from graphlake.engine.plugin_code import PluginCode
from graphlake.errors import BadFileError, GraphlakeError
from graphlake.ir.assumed_sizes import ASSUMED_SIZES, DIMS
from graphlake.ir.checks import INSTRUCTION_CHECKS, graph_checks, implied_program_tables
from graphlake.ir.costs import NODE_COSTS, implied_cost_tables
from graphlake.ir.program import Program
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.rows import write_graph, write_programs
from graphlake.ir.tables import EDGES, GRAPHS, INSTRUCTIONS, PROGRAM_TABLES, PROGRAMS
from graphlake.sources.catalog import SourceFile, SourceUnavailableError
from graphlake.sources.finder import Finder
from graphlake.util.stand_ins import HEAD_BYTES, refuse_stand_in
from graphlake.util.user_functions import declaration_of, failure_in

ReadProgram = Callable[[IO[bytes]], Program] | Callable[[IO[bytes], Mapping[str, int]], Program]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ProgramFormat(Format):
    """A format whose files each hold one program. Calling it calls the function that reads a file."""

    function: Callable[..., Program]

    def __call__(self, file: IO[bytes], dims: Mapping[str, int] | None = None) -> Program:
        return self.function(file, dict(dims or {})) if DIMS in self.options else self.function(file)


def program_format(
    *, suffixes: Sequence[str], version: int = 1, takes_dims: bool = False
) -> Callable[[ReadProgram], ProgramFormat]:
    """Make a source format of a function that is given a binary file, and returns the `Program` in it.

    The function's name is the format's, and its programs go to the collection `<name>-programs`. A file for which the
    function raises is rejected, with the exception as the cause.

    Args:
        suffixes: The endings of the format's file names, such as `[".steps"]`. Their case does not count.
        version: Raise it when something outside the plugin's file, such as a library, changes the programs.
            A change of the file itself has them read again without that.
        takes_dims: Whether the function has a second argument: the sizes that were set with `--dim`, by name.

    Raises:
        GraphlakeError: The function's name or the suffixes cannot be used.

    Example:
        @graphlake.program_format(suffixes=[".steps"])
        def steps(file):
            program = graphlake.Program()
            ...
            return program
    """

    def declare(function: ReadProgram) -> ProgramFormat:
        name, description, plugin = declaration_of(function, "format")
        if isinstance(suffixes, str) or not suffixes or not all(map(_is_suffix, suffixes)):
            raise GraphlakeError(f"The format {name}: `suffixes` must be a list such as ['.{name}'], not {suffixes!r}.")
        finder = ProgramFinder(f"{name}-programs", tuple(suffix.lower() for suffix in suffixes))
        code = PluginCode.of(function)
        return ProgramFormat(
            function=function,
            name=f"{name}_ingest",
            version=version,
            plugin=plugin if code.digest else "",
            code=code,
            options={DIMS: {}} if takes_dims else {},
            source=f"{name}_files",
            source_description=description,
            collections={finder.collection: (PROGRAMS,)},
            finder=finder,
            possible_ids=finder.possible_ids,
            bundles_small_files=True,
            reader=ProgramReader,
            writes=(GRAPHS, EDGES, *PROGRAM_TABLES, NODE_COSTS, ASSUMED_SIZES),
            checks=(*graph_checks(INSTRUCTIONS), *INSTRUCTION_CHECKS),
            implied_tables=(implied_program_tables, implied_cost_tables),
            totals={"nodes": (INSTRUCTIONS,), "removed": (REMOVED_NODES,), "edges": (EDGES,)},
            example=(INSTRUCTIONS, "operation"),
        )

    return declare


def _is_suffix(suffix: object) -> bool:
    return isinstance(suffix, str) and suffix.startswith(".") and len(suffix) > 1 and "/" not in suffix


class ProgramFinder(Finder):
    """Finds the files with a format's suffixes, and names each `<folder>/<stem>`."""

    def id_of(self, path: str) -> str:
        return self.possible_ids(path)[0]

    def possible_ids(self, path: str) -> list[str]:
        """List a file's ids: `<folder>/<stem>`, then with more and more folders in front, up to the whole path."""
        suffix = max((suffix for suffix in self.suffixes if path.lower().endswith(suffix)), key=len, default="")
        folder, stem = posixpath.split(path[: len(path) - len(suffix)])
        parts = [part for part in folder.split("/") if part]
        folders = [*("/".join(parts[start:]) for start in reversed(range(len(parts)))), folder.rstrip("/")]
        return [f"{each}/{stem}" for each in folders]


class ProgramReader(FileReader):
    """Reads a file with its format's function, and writes the program's rows."""

    def read(self, source: SourceFile) -> list[str]:
        stage = cast(ProgramFormat, self.task.stage)
        with source.open() as file:
            refuse_stand_in(file.read(HEAD_BYTES))
            file.seek(0)
            try:
                program: Any = stage(file, self.task.options.get(DIMS))
                if not isinstance(program, Program):
                    raise TypeError(f"it returned {type(program).__name__}, not a graphlake.Program")
                columns, costs = program.columns(), program.costs()
            except (MemoryError, BadFileError):
                raise
            except (Exception, SystemExit) as error:
                if not stage.plugin:
                    raise _failure_of_built_in(error) from error
                place, cause = failure_in(stage.function, stage.plugin, error)
                raise BadFileError(f"{cause} ({place})") from error
        for table in PROGRAM_TABLES:
            write_programs(self.task.output, table, {source.graph_id: columns})
        write_graph(self.task.output, source, columns)
        self.task.output.write(NODE_COSTS, costs.columns(source.graph_id))
        if sizes := [{"graph_id": source.graph_id, **each._asdict()} for each in program.assumed_sizes()]:
            self.task.output.write(ASSUMED_SIZES, ASSUMED_SIZES.from_records(sizes))
        return []


def _failure_of_built_in(error: BaseException) -> BaseException:
    """A built-in format has no line of the user's to point at, and it opens no file but the source."""
    if isinstance(error, OSError):
        return SourceUnavailableError.of(error)
    return BadFileError(f"it cannot be read as a program: {error}")
