import math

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


@pytest.mark.parametrize(
    ("predictions", "cause"),
    [
        ({"tile": {"g": [1]}}, "no collection"),
        ({"tile-xla": {"g": [[1], [2]]}}, "tile:xla:g: expected one prediction per config"),
        ({"tile-xla": {"g": [1, math.nan]}}, "tile:xla:g: the predictions hold NaN"),
    ],
)
def test_bad_predictions_leave_an_earlier_file_alone(tmp_path, predictions, cause):
    (tmp_path / "s.csv").write_text("earlier")
    with pytest.raises(ValueError, match=cause):
        write_submission(tmp_path / "s.csv", predictions)
    assert (tmp_path / "s.csv").read_text() == "earlier"
