"""Choosing graphs by the table `folds`."""

from collections.abc import Sequence

from graphlake.errors import GraphlakeError, require_choice
from graphlake.hlo.collections import config_kind
from graphlake.hlo.training_tables import FOLDS
from graphlake.lake.state import LakeState
from graphlake.reader.places import FullId, Place

FOLDED_SPLITS = ("train", "valid")


def in_folds(state: LakeState, places: Sequence[Place], folds: Sequence[int]) -> list[Place]:
    """A fold may be empty, but not all of them."""
    fold_of: dict[FullId, int] = {}
    for collection, split in dict.fromkeys(place.full_id[:2] for place in places):
        if not config_kind(state.holds(collection)) or split not in FOLDED_SPLITS:
            raise GraphlakeError(f"{collection}/{split} has no folds; only train and valid splits have.")
        state.require_current(collection, [FOLDS.name])
        for fold in folds:
            require_choice("A fold", fold, range(state.options_of(collection, FOLDS.name)["folds"]))
        for shard in (shard for shard in state.shards(collection, [FOLDS.name]) if shard.split == split):
            with shard.open() as reader:
                rows = reader.read(FOLDS, ["graph_id", "fold"]).to_pylist()
            fold_of |= {(collection, split, row["graph_id"]): row["fold"] for row in rows}
    if not (chosen := [place for place in places if fold_of[place.full_id] in folds]):
        raise GraphlakeError(
            f"None of these graphs is in the folds {list(map(int, folds))}. They are in {sorted({*fold_of.values()})}."
        )
    return chosen
