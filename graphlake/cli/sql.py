"""`graphlake sql`."""

import re
import sys

import click

from graphlake.cli.options import lake_option, snapshot_option
from graphlake.errors import GraphlakeError, require_extra
from graphlake.util.text import is_unicode, text_of

_BATCH_ROWS = 2048
_TABLE_FILE = re.compile(r"/split=\w+/[\w-]+\.parquet")


@click.command()
@click.argument("query", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects, one for each row.")
@lake_option
@snapshot_option
def sql(query: str | None, as_json: bool, lake: str, snapshot: str | None) -> None:
    """Query the lake with DuckDB. Without QUERY, the SQL is read from standard input.

    Every table is a view, and so are layouts, layout_effects and config_summary. "SHOW TABLES" lists them, and
    duckdb_views() and duckdb_columns() have their descriptions as comments. Join tables on graph_key.
    """
    require_extra("sql", "duckdb", "fsspec")
    import duckdb

    from graphlake.cli.rows import print_json_rows, print_rows
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.lake.state import LakeState
    from graphlake.reader.database import cause_of, connect

    folder = lake_to_read(lake, snapshot)
    if query is None:
        query = "" if sys.stdin.isatty() else text_of(sys.stdin.buffer.read())
    if not is_unicode(query):
        raise click.UsageError("QUERY has bytes that are not UTF-8.")
    try:
        with connect(LakeState.of_one_moment(folder)) as connection:
            if not connection.extract_statements(query):
                raise click.UsageError("Give a QUERY, as an argument or on standard input.")
            # The bar would go to standard output, and a table's name must not find a variable of this function.
            connection.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
            names = [column[0] for column in connection.execute(query).description]
            batches = iter(lambda: connection.fetchmany(_BATCH_ROWS), [])
            (print_json_rows if as_json else print_rows)(names, batches)
    except duckdb.Error as error:
        cause = cause_of(error)
        advice = "\nIf a run has changed the lake meanwhile, ask again. If its files are damaged: graphlake run"
        raise GraphlakeError(cause + advice if _TABLE_FILE.search(cause) else cause) from error
