"""How `graphlake cost` prints the cost of a step for people."""

from graphlake.cli.layout import print_sentences, print_table
from graphlake.ir.short_paths import ShortPaths
from graphlake.tables.cost_notes import notes_on_cost
from graphlake.tables.step_cost import CostShare, StepCost
from graphlake.util.text import share_of


def print_cost(step: StepCost, short: ShortPaths) -> None:
    """Print the totals of a step, the notes on them, the dearest lines or modules, and the collectives and copies."""
    print_sentences(notes_on_cost(step))
    rows = [[short(share.label), *_amounts(share, step)] for share in step.totals]
    print_table(["Total of", "FLOPs", "Share", "Bytes", "Unknown"], rows)
    transfers = [each for each in (*step.collectives, step.copies) if each.count]
    rows = [[each.operation, f"{each.count:,}", f"{each.runs:,}", f"{each.bytes:,}"] for each in transfers]
    print_table(["Collectives and copies", "Instructions", "Runs", "Bytes in a step"], rows)


def _amounts(share: CostShare, step: StepCost) -> list[str]:
    flops = [f"{share.flops:,}", share_of(share.flops, step.whole.flops)] if step.has_flops else ["", ""]
    return [*flops, f"{share.bytes_accessed:,}", f"{share.num_unknown:,}" if step.of_unknown_cost else ""]
