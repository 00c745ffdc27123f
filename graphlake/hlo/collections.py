"""The collections of HLO graphs, and the words in which their formats say what those hold.

Code that has a lake or a task asks what a collection holds, and never goes by its name.
"""

from collections.abc import Collection
from typing import Literal

from graphlake.hlo.names import LAYOUT_FEATURES, TILE_FEATURES

Kind = Literal["tile", "layout"]
"""The two kinds of config."""

FEATURES = "hlo_features"
"""A collection that holds these has rows in `nodes` for each of its graphs."""
CONFIGS: dict[Kind, str] = {"tile": "tile_configs", "layout": "layout_configs"}
CONFIG_FEATURES: dict[Kind, tuple[str, ...]] = {"tile": TILE_FEATURES, "layout": LAYOUT_FEATURES}

DATASET_COLLECTIONS: dict[str, Kind] = {
    "tile-xla": "tile",
    "layout-xla-default": "layout",
    "layout-xla-random": "layout",
    "layout-nlp-default": "layout",
    "layout-nlp-random": "layout",
}
CUSTOM_COLLECTIONS: dict[str, Kind] = {"tile-custom": "tile", "layout-custom": "layout"}
TPU_COLLECTIONS = DATASET_COLLECTIONS | CUSTOM_COLLECTIONS
"""The collections whose graphs have configs, each with their kind. Submissions and models can name only these."""
XLA_PROGRAMS = "xla-programs"

_SAME_GRAPHS = (("layout-xla-default", "layout-xla-random"), ("layout-nlp-default", "layout-nlp-random"))


def config_kind(holds: Collection[str]) -> Kind | None:
    """Return the kind of configs that a collection holds, or None if it holds none."""
    return next((kind for kind, word in CONFIGS.items() if word in holds), None)


def with_same_graphs(collection: str) -> tuple[str, ...]:
    """Return the collections that differ from this one only in how configs were searched, itself included."""
    return next((group for group in _SAME_GRAPHS if collection in group), (collection,))


def in_usual_order(collections: Collection[str]) -> list[str]:
    """Put the TPU collections first, in the dataset's order, and the others after them."""
    return [
        *(name for name in TPU_COLLECTIONS if name in collections),
        *sorted(set(collections) - set(TPU_COLLECTIONS)),
    ]
