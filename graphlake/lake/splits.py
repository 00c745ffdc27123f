"""The splits into which a collection is divided. Formats whose graphs are not for training have the split `none`."""

SPLITS = ("train", "valid", "test")
DEFAULT_SPLIT = "train"
NO_SPLIT = "none"
ALL_SPLITS = (*SPLITS, NO_SPLIT)


def split_word(split: str) -> str:
    """Return the word that stands for a split in the names of its files.

    Hugging Face datasets, given a table's folder, ignores `split=<s>` and takes each file's split from a word in its
    name. It knows only three splits, and leaves out every file that names none of them. So rows of no split go with
    `test`, where they are neither dropped nor trained on.
    """
    return "test" if split == NO_SPLIT else split
