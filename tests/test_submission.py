import math

import numpy as np
import pytest

from graphlake.submission import write_submission


def test_rows_list_the_fastest_first_five_for_tile_and_all_for_layout(tmp_path):
    predicted = [7, 6, 5, 4, 3, 1, 1]
    predictions = {"tile-xla": {"k_-1f": predicted}, "layout-nlp-random": {"a.b": predicted, "c,d": [0.5]}}
    write_submission(tmp_path / "s.csv", predictions)
    assert (tmp_path / "s.csv").read_bytes().decode().split("\n") == [
        "ID,TopConfigs",
        "tile:xla:k_-1f,5;6;4;3;2",
        "layout:nlp:random:a.b,5;6;4;3;2;1;0",
        '"layout:nlp:random:c,d",0',
        "",
    ]


def test_scores_with_ids_rank_those_ids_and_then_the_ones_left_out(tmp_path):
    pair = np.array([6, 0, 2, 3], np.uint64), [0.2, 0.3, 0.4, 0.1]
    write_submission(tmp_path / "s.csv", {"tile-xla": {"k": pair}, "layout-custom": {"g": pair, "two": (0.7, 0.1)}})
    rows = (tmp_path / "s.csv").read_text().splitlines()[1:]
    assert rows == ["tile:xla:k,3;6;0;2;1", "layout:custom:g,3;6;0;2;1;4;5", "layout:custom:two,1;0"]


@pytest.mark.parametrize(
    ("predictions", "cause"),
    [
        ({"tile": {"g": [1]}}, "no collection"),
        ({"tile-xla": {"g": [[1], [2]]}}, "tile:xla:g: expected one prediction per config"),
        ({"tile-xla": {"g": [1, math.nan]}}, "tile:xla:g: the predictions hold NaN"),
        ({"tile-xla": {"g": ([0, 1], [1.0])}}, "tile:xla:g: config_ids has shape"),
        ({"tile-xla": {"g": ([0.5, 0.25], [0, 1])}}, "no config ids"),
        ({"tile-xla": {"g": ([3_000_000_000, 1], [0, 1])}}, "no config ids"),
        ({"tile-xla": {"g": ([-1, 1], [0, 1])}}, "no config ids"),
        ({"tile-xla": {"g": ([1, 1], [0, 1])}}, "config 1 has several scores"),
    ],
)
def test_bad_predictions_leave_an_earlier_file_alone(tmp_path, predictions, cause):
    (tmp_path / "s.csv").write_text("earlier")
    with pytest.raises(ValueError, match=cause):
        write_submission(tmp_path / "s.csv", predictions)
    assert (tmp_path / "s.csv").read_text() == "earlier"
