"""Summarizing histograms in bounded memory, with results that do not depend on how their entries were cut or ordered.

Most features have few distinct values. One pass merges their histograms, and they are summed in order of value. The
others take three more passes, with exact sums and a radix selection. Only its values decide a feature's way.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from graphlake.util.arrays import Array, Floats, Ints, Mask, run_starts
from graphlake.util.exact_sums import ExactSums
from graphlake.util.histogram import Histograms, signed_log1p
from graphlake.util.selection import RankSelection

PERCENTS = (1, 25, 50, 75, 99)
MOST_VALUES_HELD = 4096
"""For each feature. Changing it changes the last bits of stored means and deviations."""
_ENTRIES_PER_MERGE = 1 << 18

Summaries = dict[str, Array]
"""The columns of `feature_stats`, with a row for each feature. All are 0 for a feature without values."""

_MOMENTS = ("mean", "std", "log_mean", "log_std")


def summarize(read: Callable[[], Iterable[Histograms]], num_features: int) -> Summaries:
    """Each call of `read` gives all entries again."""
    totals, zeros = np.zeros((2, num_features), np.int64)

    def counted() -> Iterator[Histograms]:
        for part in read():
            np.add.at(totals, part.features, part.counts)
            is_zero = part.values == 0
            np.add.at(zeros, part.features[is_zero], part.counts[is_zero])
            yield part

    held, is_streamed = _merge_small(counted(), num_features)
    # The smallest and the largest value are percentiles too.
    positions = np.array([0, *PERCENTS, 100]) / 100 * (totals[:, None] - 1)
    ranks = np.hstack([np.floor(positions), np.ceil(positions[:, 1:-1])]).astype(np.int64)
    moments, ranked = np.zeros((len(_MOMENTS), num_features)), np.zeros(ranks.shape)
    if (is_held := (totals > 0) & ~is_streamed).any():
        moments[:, is_held], ranked[is_held] = _from_memory(held, totals[is_held], ranks[is_held])
    if is_streamed.any():
        moments[:, is_streamed], ranked[is_streamed] = _from_passes(
            lambda: _only(is_streamed, read()), totals[is_streamed], ranks[is_streamed]
        )
    floors, above = np.hsplit(ranked, [positions.shape[1]])
    below = floors[:, 1:-1]
    percentiles = below + (above - below) * (positions - np.floor(positions))[:, 1:-1]
    return {
        "count": totals,
        "min": floors[:, 0],
        "max": floors[:, -1],
        "zero_share": zeros / np.maximum(totals, 1),
        **dict(zip(_MOMENTS, moments, strict=True)),
        **{f"p{percent:02}": column for percent, column in zip(PERCENTS, percentiles.T, strict=True)},
    }


def _merge_small(parts: Iterable[Histograms], num_features: int) -> tuple[Histograms, Mask]:
    """The histograms of the features with few distinct values, and which features have more."""
    is_large = np.zeros(num_features, bool)

    def merge(group: list[Histograms]) -> Histograms:
        merged = Histograms.merged(group)
        is_large[np.bincount(merged.features, minlength=num_features) > MOST_VALUES_HELD] = True
        return merged.where(~is_large[merged.features])

    group, unmerged = [], 0
    for part in parts:
        group.append(part.where(~is_large[part.features]))
        if (unmerged := unmerged + len(group[-1])) >= _ENTRIES_PER_MERGE:
            group, unmerged = [merge(group)], 0
    return merge(group), is_large


def _from_memory(merged: Histograms, totals: Ints, ranks: Ints) -> tuple[list[Floats], Floats]:
    """The moments, and the values at the ranks, of the features that have entries."""
    values, starts = merged.values.astype(np.float64), run_starts(merged.features)
    lengths = np.diff(starts, append=len(merged))
    shares = merged.counts / np.repeat(totals, lengths)  # Exactly 1 for a constant, whose deviation is then exactly 0.

    def average(terms: Floats) -> Floats:
        # With a leading 0, `reduceat` rounds each feature's sum just as `np.sum` does.
        return np.add.reduceat(np.insert(terms * shares, starts, 0), starts + np.arange(len(starts)))

    moments = []
    for terms in (values, signed_log1p(values)):
        mean = average(terms)
        moments += [mean, np.sqrt(average((terms - np.repeat(mean, lengths)) ** 2))]
    earlier = np.cumsum(totals) - totals
    return moments, values[np.searchsorted(np.cumsum(merged.counts), earlier[:, None] + ranks, side="right")]


def _from_passes(read: Callable[[], Iterable[Histograms]], totals: Ints, ranks: Ints) -> tuple[list[Floats], Floats]:
    """As `_from_memory`. The first pass finds the means, the second the deviations, and all three narrow the ranks."""
    selection = RankSelection(ranks)

    def one_pass() -> Iterator[Histograms]:
        for part in read():
            selection.add(part)
            yield part
        selection.narrow()

    def averages(term: Callable[[Floats, Ints], Floats]) -> Floats:
        """Both `term`'s input and the result have a row for the values and a row for their logarithms."""
        sums = ExactSums(len(totals)), ExactSums(len(totals))
        for part in one_pass():
            values = part.values.astype(np.float64)
            for each, terms in zip(sums, term(np.stack([values, signed_log1p(values)]), part.features), strict=True):
                each.add(part.features, terms, part.counts)
        return np.stack([each.divided_by(totals) for each in sums])

    means = averages(lambda values, features: values)
    deviations = np.sqrt(averages(lambda values, features: (values - means.take(features, axis=1)) ** 2))
    for _ in one_pass():
        pass
    return [means[0], deviations[0], means[1], deviations[1]], selection.values()


def _only(is_wanted: Mask, parts: Iterable[Histograms]) -> Iterator[Histograms]:
    """The entries of some features, which are numbered anew."""
    numbers = np.cumsum(is_wanted) - 1
    for part in parts:
        wanted = part.where(is_wanted[part.features])
        yield Histograms(numbers[wanted.features], wanted.values, wanted.counts)
