"""Loading formats and stages: those that are built in, and then plugins, all in the same way."""

import os
import re
import runpy
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module, metadata
from types import ModuleType

from graphlake.engine.format import Format
from graphlake.engine.lake_guard import loading_plugin
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_stage
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.storage import absolute
from graphlake.storage.local import native
from graphlake.tables.user_table import UserTable
from graphlake.training.defaults import RANKER

BUILT_IN = (
    "graphlake.tpugraphs.format",
    "graphlake.nnet3.format",
    "graphlake.xla.format",
    "graphlake.pytorch.format",
    "graphlake.onnx.format",
    "graphlake.tables.pruning",
    "graphlake.nnet3.pruning",
    "graphlake.tables.memory",
    "graphlake.tables.costs",
    "graphlake.tables.statistics",
    "graphlake.tables.runtimes",
    "graphlake.tables.layouts",
    "graphlake.tables.normalizers",
    "graphlake.tables.profiles",
    "graphlake.tables.quality",
    "graphlake.tables.folds",
)

Plugin = str | os.PathLike[str] | ModuleType | Stage
"""A Python file, a module or its name, or one table or format."""


def load_registry(plugins: Iterable[Plugin] = ()) -> Registry:
    """Load the built-in stages, the installed plugins, those of GRAPHLAKE_PLUGINS, and these. A lake never names any.

    Raises:
        GraphlakeError: A plugin cannot be loaded, takes a name that is in use, or reads an unknown table.
    """
    stages = [stage for module in BUILT_IN for stage in _stages_among(import_module(module))]
    for plugin in (*metadata.entry_points(group="graphlake"), *plugins_in_environment(), *plugins):
        stages += _stages_of(plugin)
    # One plugin may be named in several ways, and modules import each other's stages.
    distinct = list({(stage.name, stage.plugin or id(stage)): stage for stage in stages}.values())
    for stage in distinct:
        if any(table.name == RANKER for table in stage.writes):
            raise GraphlakeError(f"{stage}: the table name {RANKER!r} is taken by the reference model. Choose another.")
    stages = [rejections_stage([stage for stage in distinct if isinstance(stage, Format)]), *distinct]
    return Registry(
        stage.resolved(stages) if isinstance(stage, UserTable) and stage.named_reads else stage for stage in stages
    )


def plugins_in_environment() -> list[str]:
    return [name.strip() for name in re.split("[,:]", os.environ.get("GRAPHLAKE_PLUGINS", "")) if name.strip()]


def file_of(plugin: str | os.PathLike[str]) -> str | None:
    """Its absolute path, unless it names a module."""
    name = os.fspath(plugin)
    return native(absolute(name)) if name.endswith(".py") or "/" in name else None


def _stages_of(plugin: Plugin | metadata.EntryPoint) -> list[Stage]:
    name = plugin.value if isinstance(plugin, metadata.EntryPoint) else getattr(plugin, "__name__", plugin)
    try:
        with loading_plugin() as lakes_read:
            stages = list(_stages_among(_loaded(plugin)))
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, GraphlakeError) else "".join(traceback.format_exception_only(error)).strip()
        raise GraphlakeError(f"The plugin {name} cannot be loaded: {cause}") from error
    if not stages:
        raise GraphlakeError(
            f"The plugin {name} declares no table and no format. Decorate a function with @graphlake.graph_table, "
            "@graphlake.table or @graphlake.program_format."
        )
    if lakes_read:
        return [replace(stage, code=replace(stage.code, lakes_read=tuple(lakes_read))) for stage in stages]
    return stages


def _loaded(plugin: Plugin | metadata.EntryPoint) -> object:
    if isinstance(plugin, metadata.EntryPoint):
        return plugin.load()
    if not isinstance(plugin, str | os.PathLike):
        return plugin
    # A file becomes no module, so its functions are sent whole to workers, which need not have it.
    return (
        runpy.run_path(file, run_name="graphlake_plugin") if (file := file_of(plugin)) else import_module(str(plugin))
    )


def _stages_among(holder: object) -> Iterator[Stage]:
    names = vars(holder) if isinstance(holder, ModuleType) else holder if isinstance(holder, dict) else {"": holder}
    return (value for value in names.values() if isinstance(value, Stage))
