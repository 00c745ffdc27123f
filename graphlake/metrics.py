"""The dataset's scores for one graph. Average them over graphs to score a collection.

`predicted` holds one number per config, lower for faster: a predicted runtime, a model's score or a rank.
`runtime` holds the measured runtimes in the same order. For tile graphs, pass runtime ÷ normalizer.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from graphlake.util.arrays import Array, Ints
from graphlake.util.kernel import kernel

__all__ = ["kendall_tau", "tile_score", "top_k_error"]


def kendall_tau(predicted: ArrayLike, runtime: ArrayLike) -> float:
    """Return Kendall's tau-b: 1 for the right order, −1 for its reverse, NaN if either side has only one value.

    Args:
        predicted: One number for each config, lower for faster.
        runtime: The measured runtimes in the same order.

    Raises:
        ValueError: The two are empty, differ in shape or hold NaN.
    """
    left, right = (np.unique(side, return_inverse=True)[1] for side in _paired(predicted, runtime))
    count = len(left)
    joint = np.sort(left * count + right)
    pairs = count * (count - 1) // 2
    untied_left, untied_right = pairs - _tied_pairs(left), pairs - _tied_pairs(right)
    if not untied_left or not untied_right:
        return math.nan
    untied_in_both = untied_left + untied_right - (pairs - _tied_pairs(joint))
    discordant = _inversions(joint % count, np.zeros(count + 1, np.int64))
    return (untied_in_both - 2 * discordant) / math.sqrt(untied_left * untied_right)


def top_k_error(predicted: ArrayLike, runtime: ArrayLike, k: int) -> float:
    """Return how much slower the best of the `k` configs ranked first is than the best of all: 0.1 is 10% slower.

    Args:
        predicted: One number for each config, lower for faster.
        runtime: The measured runtimes in the same order.
        k: How many configs may be tried. Of those with equal predictions, the earlier ranks first.

    Raises:
        ValueError: The two are empty, differ in shape or hold NaN, a runtime is not above 0, or `k` is below 1.
    """
    scores, measured = _paired(predicted, runtime)
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    best = measured.min()
    if best <= 0:
        raise ValueError("runtimes must be above 0: leave out the configs that were not measured")
    chosen = np.argsort(scores, kind="stable")[:k]
    return float((measured[chosen].min() - best) / best)


def tile_score(predicted: ArrayLike, runtime: ArrayLike) -> float:
    """Return Kaggle's score for a tile graph, which is 1 − the top-5 error.

    Args:
        predicted: One number for each config, lower for faster.
        runtime: The measured runtimes ÷ their normalizers, in the same order.

    Raises:
        ValueError: The two are empty, differ in shape or hold NaN, or a runtime is not above 0.
    """
    return 1 - top_k_error(predicted, runtime, 5)


def _paired(predicted: ArrayLike, runtime: ArrayLike) -> tuple[Array, Array]:
    left, right = np.asarray(predicted), np.asarray(runtime)
    if left.ndim != 1 or left.shape != right.shape or not left.size:
        raise ValueError(f"expected one prediction and one runtime per config, not shapes {left.shape}, {right.shape}")
    if np.isnan(left).any() or np.isnan(right).any():
        raise ValueError("predictions and runtimes must not hold NaN")
    return left, right


def _tied_pairs(values: Ints) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


# Not SciPy's kendalltau: wherever SciPy is installed, Numba imports it, and every worker of a run would wait for that.
@kernel
def _inversions(ranks: Ints, seen: Ints) -> int:
    """Count the pairs in which the earlier rank is the higher. `seen` is a Fenwick tree of the ranks so far."""
    inversions = 0
    for position in range(len(ranks)):
        inversions += position
        cell = ranks[position] + 1
        while cell > 0:
            inversions -= seen[cell]
            cell -= cell & -cell
        cell = ranks[position] + 1
        while cell < len(seen):
            seen[cell] += 1
            cell += cell & -cell
    return inversions
