"""ML computation graphs as a Parquet lake."""

from typing import TYPE_CHECKING

__all__ = [
    "Column",
    "GraphlakeError",
    "Lake",
    "LakeChangedError",
    "Neighbourhood",
    "Normalizer",
    "Program",
    "graph_table",
    "metrics",
    "program_format",
    "submission",
    "table",
    "xla",
]

if TYPE_CHECKING:
    from graphlake import metrics, submission, xla
    from graphlake.errors import GraphlakeError, LakeChangedError
    from graphlake.graph.neighbourhood import Neighbourhood
    from graphlake.ir.format import program_format
    from graphlake.ir.program import Program
    from graphlake.lake.schema import Column
    from graphlake.reader.lake import Lake
    from graphlake.reader.normalization import Normalizer
    from graphlake.tables.graph_table import graph_table
    from graphlake.tables.split_table import table
else:
    _HOMES = {
        "Column": "lake.schema",
        "GraphlakeError": "errors",
        "Lake": "reader.lake",
        "LakeChangedError": "errors",
        "Neighbourhood": "graph.neighbourhood",
        "Normalizer": "reader.normalization",
        "Program": "ir.program",
        "graph_table": "tables.graph_table",
        "program_format": "ir.format",
        "table": "tables.split_table",
    }

    def __getattr__(name):
        """Import at first use: every command and every worker imports this package, and few need the reader."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return import_module(f"{__name__}.{name}")

    def __dir__():
        return sorted({*globals(), *__all__})
