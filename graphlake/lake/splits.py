"""The level below a collection."""

SPLITS = ("train", "valid", "test")
DEFAULT_SPLIT = "train"
NO_SPLIT = "none"
ALL_SPLITS = (*SPLITS, NO_SPLIT)
