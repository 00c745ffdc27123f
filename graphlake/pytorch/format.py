"""The PyTorch format."""

from typing import IO

from graphlake.ir.format import program_format
from graphlake.ir.program import Program


@program_format(suffixes=[".pt2"])
def pytorch(file: IO[bytes]) -> Program:
    """PyTorch programs, as `torch.export.save` writes them."""
    from graphlake.pytorch.archive import read_archive  # Most runs meet no such file.
    from graphlake.pytorch.program import program_of

    return program_of(read_archive(file))
