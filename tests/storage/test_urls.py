from pathlib import Path

import pytest

from graphlake.errors import GraphlakeError
from graphlake.storage import absolute
from tests.lakes import graphlake


def test_a_url_has_one_spelling():
    assert absolute("s3://bucket/lake/") == absolute("s3://bucket/lake") == "s3://bucket/lake"


@pytest.mark.parametrize("path", ["s3://", "gs://bucket/lake", "S3://bucket", Path("s3://bucket/lake")])
def test_other_urls_do_not_become_local_folders(path):
    with pytest.raises(GraphlakeError, match="s3://BUCKET/KEY"):
        absolute(path)


@pytest.mark.parametrize(
    "arguments",
    [["download", "--base-url", "none"], ["score"], ["train", "--out"], ["explain", "graph", "0", "--svg"]],
    ids=" ".join,
)
def test_what_must_be_local_refuses_a_url(arguments):
    result = graphlake(*arguments, "s3://bucket/key")
    assert result.exit_code == 2
    assert "s3://bucket/key is a URL" in result.stderr
