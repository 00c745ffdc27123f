"""The sentences that say what a peak covers and what it leaves out, for the terminal and the report alike."""

from collections.abc import Collection, Iterator

from graphlake.hlo.memory import advice_on_estimate
from graphlake.tables.peak import Peak
from graphlake.util.text import counted

_SPACE_NAMES = {1: "Memory space 1 (VMEM on a TPU)", 5: "The host's memory (space 5)"}


def notes_on(peak: Peak, holds: Collection[str]) -> list[str]:
    """Return the sentences that follow the one that gives the peak. `holds` is what the graph's collection holds."""
    notes = [*_on_devices(peak), *_on_other_bytes(peak)]
    if peak.kind == "estimate":
        notes.append("An estimate is no bound: the compiled program may need much less memory, or more.")
        notes += advice_on_estimate(holds)
    return notes


def note_on_unknown(peak: Peak) -> str:
    """Return the sentence that stands in for a peak that is not known."""
    return f"The peak is unknown: the source does not give the size of {counted(peak.num_unsized_buffers, 'buffer')}."


def notes_on_buffers(peak: Peak) -> list[str]:
    """Return a sentence if the buffers that are alive at the peak do not add up to it."""
    if peak.held_bytes == peak.peak_bytes:
        return []
    return [
        f"The buffers below add up to {peak.held_bytes:,} bytes: some are compressed, or freed and allocated again."
    ]


def _on_devices(peak: Peak) -> Iterator[str]:
    if peak.num_devices is None:
        if peak.kind == "scheduled" and peak.constant_bytes is not None:
            yield "The peak is for one device. The module does not say how many devices run it."
    elif peak.num_devices > 1 and peak.kind == "scheduled":
        yield f"The peak is for one device of {peak.num_devices:,}."
    elif peak.num_devices > 1:
        yield f"The program is for {peak.num_devices:,} devices, but arrays that the compiler will split count whole."


def _on_other_bytes(peak: Peak) -> Iterator[str]:
    if padding := peak.padding_bytes:
        yield f"Padding takes {padding:,} bytes of the peak. Unpadded, its buffers have {peak.peak_bytes - padding:,}."
    if peak.num_unsized_buffers:
        yield f"The peak leaves out {counted(peak.num_unsized_buffers, 'buffer')} of unknown size."
    if peak.constant_bytes:
        yield f"Constants take {peak.constant_bytes:,} bytes on top of the peak."
    for space in peak.other_spaces:
        name = _SPACE_NAMES.get(space.memory_space, f"Memory space {space.memory_space}")
        yield f"{name} is counted apart, and peaks at {space.peak_bytes:,} bytes."
    if peak.reserved_bytes is not None:
        yield f"XLA reserves {peak.reserved_bytes:,} bytes for the arguments, outputs and temporaries."
        if peak.peak_bytes > peak.reserved_bytes:
            yield "The peak cannot really be above that, so it is too high. Go by XLA's figure."
