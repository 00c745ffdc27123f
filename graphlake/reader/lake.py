"""Where reading a lake begins."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, get_args

from graphlake.engine.lake_guard import note_reading
from graphlake.errors import GraphlakeError, LakeChangedError, require_choice, require_extra
from graphlake.graph.neighbourhood import Neighbourhood
from graphlake.hlo.collections import FEATURES, config_kind, in_usual_order
from graphlake.ir.tables import GRAPHS
from graphlake.lake.snapshots import lake_to_read
from graphlake.lake.splits import ALL_SPLITS
from graphlake.lake.state import LakeState
from graphlake.reader.cache import ConfigCache
from graphlake.reader.dataset import Dataset
from graphlake.reader.dedup import Dedup
from graphlake.reader.folds import in_folds
from graphlake.reader.normalization import Normalizer, normalized
from graphlake.reader.places import places_of
from graphlake.reader.scaling import Method
from graphlake.reader.shards import Recipe
from graphlake.reader.train_split import normalizer_of_train
from graphlake.reader.views import FEATURE_SETS, View

if TYPE_CHECKING:
    import polars as pl
    from duckdb import DuckDBPyConnection


class Lake:
    """A lake to read. It takes no lock, and needs no permission to write.

    Args:
        path: The lake's folder, or its `s3://` URL.
        snapshot: The name that `graphlake snapshot` gave to a version. Without it, the live lake is read.

    Raises:
        GraphlakeError: There is no such lake or snapshot, or a newer release wrote it. The methods also raise it in a
            plugin, for the lake that is being built.

    Example:
        lake = graphlake.Lake("lake")
        largest = lake.table("graphs").top_k(5, by="num_nodes").collect()
    """

    def __init__(self, path: str | os.PathLike[str], snapshot: str | None = None) -> None:
        self._folder = lake_to_read(path, snapshot)
        self._pinned: LakeState | None = None

    def __repr__(self) -> str:
        return f"Lake({self._folder.root!r}){'.pin()' if self._pinned else ''}"

    def pin(self) -> Self:
        """Return a `Lake` that stays at the present version. Reading from it raises once a run has replaced that.

        Raises:
            LakeChangedError: A run keeps changing the lake.
        """
        pinned = copy.copy(self)
        pinned._pinned = self._state_of_one_moment()
        return pinned

    @property
    def version(self) -> str:
        """A digest of all its tables' content."""
        return (self._state_of_one_moment()).version

    def splits(self) -> dict[str, list[str]]:
        """Return the splits that hold graphs, for each collection that `dataset` can read."""
        return _splits_in(self._state())

    def table(self, name: str) -> "pl.LazyFrame":
        """Return a table as a Polars LazyFrame, with the columns `collection` and `split` at its end.

        Args:
            name: A built-in table's name, or that of a plugin's.

        Raises:
            GraphlakeError: The lake has no such table.
            LakeChangedError: The table is not built, or lags in every collection. Where it lags in only some,
                `collect` raises, unless a filter on `collection` rules those out.
        """
        # Only here: Polars can deadlock a process that is forked.
        from graphlake.reader.frames import scan_whole_table

        state = self._state()
        if name not in (built := state.public_tables()):
            known = self._folder.settings().tables
            require_choice("The table", name, sorted({*built, *(known or [name])}))
            raise LakeChangedError(
                f"{self._folder.root} has no table {name!r} so far. `graphlake run` builds those that it lacks. "
                f"It has: {', '.join(sorted(built)) or 'none'}."
            )
        return scan_whole_table(state, name)

    def duckdb(self) -> "DuckDBPyConnection":
        """Return a new connection with a view of each table as it is now, and the views of layout configs.

        Raises:
            GraphlakeError: The `sql` extra is not installed.
        """
        require_extra("sql", "duckdb", "fsspec")
        from graphlake.reader.database import connect

        return connect(self._state_of_one_moment())

    def dataset(
        self,
        collection: str | Iterable[str],
        split: str | Iterable[str],
        *,
        folds: int | Iterable[int] | None = None,
        view: View = "pruned",
        dedup: Dedup | None = None,
        normalize: Method | Normalizer | None = None,
        drop_constant: bool = False,
        repair_padding: bool = False,
        memory_features: bool = False,
        layout_features: bool = False,
    ) -> Dataset:
        """Return the graphs of some splits as they are now.

        Args:
            collection: A collection's name, or a list of names. Graphs are ordered by collection, split and id.
            split: A split's name, or a list of names.
            folds: Take only the graphs of these cross-validation folds.
            view: "full", "pruned", "focus" (the edges that touch a configurable node), or a `Neighbourhood` of the
                configurable nodes.
            dedup: Which runtime stands for configs with the same features: the "first", the "min" or the "mean".
            normalize: A `Normalizer`; or "standard", "minmax" or "log", as fitted on the collections' train splits.
            drop_constant: Leave out the features that have only one value in the train split, or in the normalizer.
            repair_padding: Pad node features 134–139 with −1, as configs are, instead of 0.
            memory_features: Append `allocated_bytes`, `lifetime`, `live_bytes` and `depth` to the node features.
            layout_features: Append `added_padding`, `padding_share` and `is_changed` to the features of each layout.

        Raises:
            GraphlakeError: The lake has no such graphs, or an option does not suit them.
            LakeChangedError: A table that is needed lags. Reading a graph raises it too, if a run has replaced it.

        Example:
            data = lake.dataset("layout-xla-default", "train", view="focus", dedup="min")
        """
        collections, splits = _one_or_more("collection", collection), _one_or_more("split", split)
        _check_options(splits, view, dedup, normalize)
        state, cache = self._state(), ConfigCache.of(self._folder)
        _require_graphs(state, collections, splits)
        holds = {name: state.holds(name) for name in collections}
        _check_collections(
            holds, view, uses_features=bool(normalize or drop_constant or repair_padding or memory_features)
        )
        recipe = Recipe.raw(holds[collections[0]], view, dedup, bool(repair_padding), bool(memory_features))
        if layout_features:
            if not any(config_kind(held) == "layout" for held in holds.values()):
                raise GraphlakeError(f"{collections[0]} has no layout configs to add layout_features to.")
            recipe = replace(recipe, with_layout_features=True)
        if isinstance(normalize, Normalizer):
            recipe = normalized(recipe, normalize, scale=True, drop_constant=drop_constant)
        elif normalize or drop_constant:
            if folds is not None:
                raise GraphlakeError(
                    f"{f'normalize={normalize!r}' if normalize else 'drop_constant'} is fitted on the whole train "
                    "split, so held-out folds would leak into it. Call fit_normalizer() on the dataset of the "
                    "training folds, and pass the result as normalize."
                )
            # Any method says which features are constant.
            fitted = normalizer_of_train(state, collections, recipe, normalize or "standard")
            recipe = normalized(recipe, fitted, scale=bool(normalize), drop_constant=drop_constant)
        places = places_of(state, collections, splits, recipe, cache)
        if not self._pinned:
            cache.drop_outdated(state)
        if folds is not None:
            places = in_folds(state, places, _one_or_more("folds", folds))
        return Dataset(collections, splits, recipe, places)

    def _state(self) -> LakeState:
        note_reading(self._folder.root)
        return self._pinned or LakeState(self._folder)

    def _state_of_one_moment(self) -> LakeState:
        note_reading(self._folder.root)
        return self._pinned or LakeState.of_one_moment(self._folder)


def _splits_in(state: LakeState) -> dict[str, list[str]]:
    return {
        collection: splits
        for collection in in_usual_order(state.collections)
        if (splits := _splits_of(state, collection))
    }


def _splits_of(state: LakeState, collection: str) -> list[str]:
    held = {shard.split for shard in state.shards(collection, [GRAPHS.name])}
    return [split for split in ALL_SPLITS if split in held]


def _one_or_more(name: str, given: Any) -> list[Any]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if not (values := [given] if is_one else list(dict.fromkeys(given))):
        raise GraphlakeError(f"{name} cannot be empty.")
    return values


def _require_graphs(state: LakeState, collections: list[str], splits: list[str]) -> None:
    """A collection may lack a split that another has, but every name must add something."""
    found = {name: set(_splits_of(state, name)) & set(splits) for name in collections}
    lacking = [f"{name}/{'+'.join(splits)}" for name in collections if not found[name]]
    lacking += [f"{'+'.join(collections)}/{split}" for split in splits if split not in set().union(*found.values())]
    if lacking:
        held = "; ".join(f"{name} ({', '.join(its)})" for name, its in _splits_in(state).items()) or "none"
        raise GraphlakeError(f"{state.lake.root} has no graphs in {lacking[0]}. It has: {held}.")


def _check_options(splits: list[str], view: View, dedup: Dedup | None, normalize: Method | Normalizer | None) -> None:
    for split in splits:
        require_choice("split", split, ALL_SPLITS)
    require_choice("dedup", dedup, (None, *get_args(Dedup)))
    if not isinstance(normalize, Normalizer):
        require_choice("normalize, unless it is a Normalizer,", normalize, (None, *get_args(Method)))
    if not isinstance(view, Neighbourhood):
        require_choice("view, unless it is a Neighbourhood,", view, tuple(FEATURE_SETS))


def _check_collections(holds: Mapping[str, frozenset[str]], view: View, *, uses_features: bool) -> None:
    first, *_ = holds
    for name, held in holds.items():
        if (FEATURES in held) != (FEATURES in holds[first]):
            raise GraphlakeError(f"{first} and {name} cannot share a dataset: only one has HLO's features.")
        if (config_kind(held) == "tile") != (config_kind(holds[first]) == "tile"):
            raise GraphlakeError(f"{first} and {name} cannot share a dataset: one has tiles, one layouts.")
        if config_kind(held) != "layout" and view not in ("full", "pruned"):
            raise GraphlakeError(
                f"{name} has no configurable nodes, so it has no view {view!r} around them. Use 'pruned' or 'full'."
            )
        if uses_features and FEATURES not in held:
            raise GraphlakeError(f"{name} is not HLO, so it has no node features to scale, repair or add to.")
