"""Writing a lake's graphs as `.npz` files, in the dataset's own tree and format."""

import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from typing import IO

from numpy.lib import format as npy

from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError, LakeChangedError
from graphlake.hlo.collections import FEATURES, XLA_PROGRAMS
from graphlake.hlo.graph_arrays import configs_per_chunk
from graphlake.hlo.names import LAYOUT_FEATURES
from graphlake.hlo.tables import PRUNED_NODES
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import GRAPHS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import Inventory
from graphlake.lake.parquet import Files, ShardReader
from graphlake.lake.state import LakeState
from graphlake.storage import is_under, storage_for
from graphlake.tpugraphs.rebuild import RebuiltGraph, rebuild_graphs
from graphlake.util.digest import digest_of

_SUFFIX = ".npz"
# The most that Linux's and macOS's file systems take.
_MAX_NAME_BYTES = 255
_DIGEST_LENGTH = 16


def export_lake(
    lake: LakeFolder,
    out: str,
    workers: Workers,
    only: Sequence[str] = (),
    *,
    pruned: bool,
    overwrite: bool,
    warn: Callable[[str], None],
) -> int:
    """Returns how many files it wrote. It takes no lock, so the lake may be read-only."""
    state, work, targets, renamed = LakeState(lake), [], [], []
    needed = [GRAPHS.name, *[PRUNED_NODES.name] * pruned]
    for collection in (name for name in state.collections_holding(FEATURES) if not only or name in only):
        stages = [state.writer_of(collection, table) or "" for table in needed]
        if state.lags(collection, needed[-1]) or any(Inventory(state, collection, s).faults() for s in stages):
            raise GraphlakeError(f"{collection} is damaged or not fully built. Run first: graphlake run")
        tables = [table for stage in stages for table in state.manifests(collection)[stage].tables]
        for shard in state.shards(collection, tables):
            folder = f"{out}/npz/{collection.replace('-', '/')}/{shard.split}"
            with shard.open(GRAPHS, by_size=True) as reader:
                graph_ids = ShardGraphs(reader).ids
            for graph_id in graph_ids:
                targets.append(target := _path_of(folder, collection, graph_id))
                if not all(map(_is_file_name, _names_of(collection, graph_id))):
                    renamed.append(f"No file can be named after {graph_id}, so it is in {target}")
            work.append(((shard.paths, collection, folder, pruned), shard.size))
    if not targets:
        raise GraphlakeError(f"{lake.root} holds no TPU graphs{' of ' + ', '.join(only) if only else ''} to export.")
    _refuse_to_destroy(lake, out, targets, overwrite)
    workers.map("export", _export_shard, work)
    for note in renamed:
        warn(note)
    return len(targets)


def _path_of(folder: str, collection: str, graph_id: str) -> str:
    """Always inside `folder`, although an id that comes from an archive can be `../a`, or of any length."""
    return "/".join(
        [folder, *(name if _is_file_name(name) else _substitute(name) for name in _names_of(collection, graph_id))]
    )


def _names_of(collection: str, graph_id: str) -> list[str]:
    """Its folders and its file. Graphs with configs lie right in their split's folder, as in the dataset."""
    path = graph_id if collection == XLA_PROGRAMS else graph_id.replace("/", "-")
    return f"{path}{_SUFFIX}".split("/")


def _is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and "\0" not in name and len(name.encode()) <= _MAX_NAME_BYTES


def _substitute(name: str) -> str:
    """As much of the name as fits, and a digest of all of it, which keeps different names apart."""
    suffix = _SUFFIX if name.endswith(_SUFFIX) else ""
    ending = f"~{digest_of(name)[:_DIGEST_LENGTH]}{suffix}"
    stem = name.removesuffix(suffix).lstrip(".").replace("\0", "")
    return stem.encode()[: _MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending


def _refuse_to_destroy(lake: LakeFolder, out: str, targets: list[str], overwrite: bool) -> None:
    storage = storage_for(out)
    guarded = {lake.live.root: "the lake"} | {source.path: "a source of the lake" for source in lake.settings().sources}
    real_targets = [storage.resolve(target) for target in targets]
    for root, what in guarded.items():
        real_root = storage_for(root).resolve(root)
        if any(is_under(target, root) for target in targets) or any(is_under(t, real_root) for t in real_targets):
            raise GraphlakeError(f"The files would land in {root}, which is {what}. Export to another folder.")
    if shared := [target for target, count in Counter(targets).items() if count > 1]:
        raise GraphlakeError(f"Two graphs would both be written to {shared[0]}. Rename the source file of one.")
    if not overwrite and (existing := storage.walk(out).files.keys() & targets):
        raise GraphlakeError(f"{min(existing)} already exists. Export to another folder, or give --overwrite.")


def _export_shard(files: Files, collection: str, folder: str, pruned: bool) -> None:
    try:
        with ShardReader(files) as shard:
            for graph in rebuild_graphs(shard, collection, pruned=pruned):
                with storage_for(folder).create(_path_of(folder, collection, graph.graph_id)) as file:
                    _write_npz(file, graph)
    except FileNotFoundError as error:
        raise LakeChangedError(f"A run changed {collection} during the export. Export again.") from error


def _write_npz(file: IO[bytes], graph: RebuiltGraph) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in graph.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
        if stream := graph.node_config_feat:
            shape = (len(graph.arrays["config_runtime"]), len(stream.first_row), len(LAYOUT_FEATURES))
            with archive.open("node_config_feat.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
                for chunk in stream.chunks(configs_per_chunk(shape[1])):
                    member.write(chunk.astype("<f4", copy=False).tobytes())
