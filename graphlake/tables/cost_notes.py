"""The sentences that sum up the cost of a step, for the terminal and the report alike."""

from collections.abc import Iterator

from graphlake.tables.step_cost import StepCost
from graphlake.util.text import share_of


def notes_on_cost(step: StepCost) -> list[str]:
    """Say what a step computes and moves, and what those figures leave out."""
    return [*_summary(step), *step.notes]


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
