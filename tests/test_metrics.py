import math

import numpy as np
import pytest

from graphlake.metrics import kendall_tau, tile_score, top_k_error


def tau_b_by_definition(left, right):
    left, right = np.sign(np.subtract.outer(left, left)), np.sign(np.subtract.outer(right, right))
    return (left * right).sum() / math.sqrt(np.abs(left).sum() * np.abs(right).sum())


@pytest.mark.parametrize("distinct", [2, 5, 40, 10**6])
def test_tau_matches_its_definition_with_any_share_of_ties(distinct):
    rng = np.random.default_rng(distinct)
    for size in (20, 63, 64, 300):
        left = rng.integers(distinct, size=size)
        right = (left + rng.integers(distinct, size=size)) // 2
        assert kendall_tau(left, right) == pytest.approx(tau_b_by_definition(left, right), abs=1e-12)


def test_tau_of_the_largest_graph_is_exact():
    size, moved = 100_040, 30_000
    runtime = np.arange(size) + 2**60  # Neighbours would tie as floats.
    assert kendall_tau(np.arange(size), runtime) == 1
    assert kendall_tau(-np.arange(size), runtime) == -1
    expected = 1 - 2 * moved * (size - moved) / math.comb(size, 2)
    assert kendall_tau(np.roll(np.arange(size), moved), runtime) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("predicted", "runtime"), [([1], [5]), ([1, 1], [5, 6]), ([1, 2], [5, 5])])
def test_tau_is_undefined_without_two_values(predicted, runtime):
    assert math.isnan(kendall_tau(predicted, runtime))


def test_top_k_error_takes_the_best_of_the_first_k():
    predicted, runtime = [0.3, 0.1, 0.2, 0.9], [110, 150, 120, 100]
    assert [top_k_error(predicted, runtime, k) for k in (1, 2, 3, 4, 100)] == pytest.approx([0.5, 0.2, 0.1, 0, 0])


def test_equal_predictions_rank_in_their_order():
    assert top_k_error(np.zeros(50), np.arange(100, 50, -1), 2) == pytest.approx(48 / 51)


def test_tile_score_looks_at_five_configs():
    assert tile_score(range(7), [2, 2, 2, 2, 1.25, 1.1, 1]) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("predicted", "runtime", "k", "cause"),
    [
        ([1, 2], [1], 1, "shapes"),
        ([], [], 1, "shapes"),
        ([[1, 2]], [[1, 2]], 1, "shapes"),
        ([1, math.nan], [1, 2], 1, "NaN"),
        ([1, 2], [0, 2], 1, "not measured"),
        ([1, 2], [1, 2], 0, "at least 1"),
    ],
)
def test_input_that_has_no_score_is_refused(predicted, runtime, k, cause):
    with pytest.raises(ValueError, match=cause):
        top_k_error(predicted, runtime, k)
