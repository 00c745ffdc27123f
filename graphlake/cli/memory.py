"""`graphlake memory`."""

import json
from dataclasses import asdict

import click

from graphlake.cli.options import graph_collection_option, lake_option, snapshot_option, split_option
from graphlake.util.text import printable


@click.command()
@click.argument("graph_id")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every buffer that is alive at the peak.")
@graph_collection_option()
@split_option
@lake_option
@snapshot_option
def memory(
    graph_id: str, as_json: bool, collection: str | None, split: str | None, lake: str, snapshot: str | None
) -> None:
    """Show a graph's peak memory, and which buffers and source lines hold it."""
    from graphlake.cli.peak_text import print_peak
    from graphlake.cli.terminal import print_warnings
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.tables.peak_lookup import find_peak

    key, peak, notes, origin = find_peak(lake_to_read(lake, snapshot), graph_id, collection, split)
    print_warnings(origin.source_warnings)
    if as_json:
        click.echo(json.dumps(key._asdict() | asdict(origin) | asdict(peak), indent=2))
        return
    click.echo(printable(f"{key.graph_id} ({key.collection}, {key.split})"))
    if origin.source_path:
        click.echo(printable(f"Read from {origin.source_path}"))
    print_peak(peak, notes)
