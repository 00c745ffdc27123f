"""How `graphlake cost` prints the cost of a step for people."""

from collections.abc import Iterator

from graphlake.cli.layout import print_sentences, print_table, share_of
from graphlake.ir.short_paths import ShortPaths
from graphlake.tables.step_cost import CostShare, StepCost


def print_cost(step: StepCost, short: ShortPaths) -> None:
    """Print the totals of a step, the notes on them, the dearest lines or modules, and the collectives and copies."""
    print_sentences([*_summary(step), *step.notes])
    rows = [[short(share.label), *_amounts(share, step)] for share in step.totals]
    print_table(["Total of", "FLOPs", "Share", "Bytes", "Unknown"], rows)
    transfers = [each for each in (*step.collectives, step.copies) if each.count]
    rows = [[each.operation, f"{each.count:,}", f"{each.runs:,}", f"{each.bytes:,}"] for each in transfers]
    print_table(["Collectives and copies", "Instructions", "Runs", "Bytes in a step"], rows)


def _summary(step: StepCost) -> Iterator[str]:
    whole, once = step.whole, step.summary["flops_loops_once"]
    subject = "With each unknown loop run once, a step" if step.num_with_unknown_runs else "One step"
    if step.has_flops:
        # Some formats count nothing but products, and there "100% of them" would mislead.
        share = "" if whole.matmul_flops == whole.flops else f", {share_of(whole.matmul_flops, whole.flops)} of them"
        yield f"{subject} does {whole.flops:,} FLOPs{share} in products and convolutions."
        if whole.transcendentals:
            yield f"It also computes {whole.transcendentals:,} transcendentals, such as exponentials and roots."
    else:
        yield "The FLOPs of a step are unknown."
    if step.summary["bytes_accessed_loops_once"] is not None:
        intensity = (
            "" if step.intensity is None else f", so its arithmetic intensity is {step.intensity:,.1f} FLOPs a byte"
        )
        yield f"It reads and writes {whole.bytes_accessed:,} bytes{intensity}."
    if step.has_flops and once != whole.flops:
        yield f"With every loop's body counted once, as XLA counts, it has {once:,} FLOPs."


def _amounts(share: CostShare, step: StepCost) -> list[str]:
    flops = [f"{share.flops:,}", share_of(share.flops, step.whole.flops)] if step.has_flops else ["", ""]
    return [*flops, f"{share.bytes_accessed:,}", f"{share.num_unknown:,}" if step.of_unknown_cost else ""]
