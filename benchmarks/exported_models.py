"""Time and memory of `graphlake cost` on an ONNX model, and on PyTorch archives with few and with many weights.

Give the path of `onnx/model.onnx` from Xenova/all-MiniLM-L6-v2. This fails if its FLOPs are wrong, if it takes 3 s or
400 MB, or if a gigabyte of weights adds 10 MB, or 0.15 s beyond the time to hash it.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from installs import Install

from graphlake.pytorch.synthetic import write_sample
from graphlake.util.digest import content_digest

MINILM_DIMS = ("--dim", "batch_size=1", "--dim", "sequence_length=128")
MINILM_FLOPS = 2_868_903_936


def flops_and_megabytes(install: Install, *arguments: object) -> tuple[int, float]:
    """The memory is the highest sum over the command and its children, which is sampled every millisecond."""
    command, highest = [install.python, "-m", "graphlake", "cost", "--json", *map(str, arguments)], 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, cwd=install.folder, env=install.environment, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                highest = max(highest, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.001)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return json.load(output)["flops"], highest / 1e6


def measured(install: Install, path: Path, *options: str) -> tuple[int, float, float]:
    seconds = install.median_cost_of("cost", path, *options).seconds
    flops, megabytes = flops_and_megabytes(install, path, *options)
    print(f"{path.name}, {path.stat().st_size / 1e6:,.1f} MB: {flops:,} FLOPs, {seconds:.2f} s, {megabytes:.0f} MB")
    return flops, seconds, megabytes


def seconds_to_hash(path: Path) -> float:
    """A command hashes a file when it finds it, and again when it opens it."""
    started = time.perf_counter()
    for _ in range(2):
        with path.open("rb") as file:
            content_digest(file)
    return time.perf_counter() - started


def main(minilm: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        install, archive = Install.this(Path(scratch)), Path(scratch, "mlp.pt2")
        flops, seconds, megabytes = measured(install, minilm, *MINILM_DIMS)
        write_sample(archive.parent)
        _, light_seconds, light_megabytes = measured(install, archive)
        write_sample(archive.parent, hidden=305_000)
        _, heavy_seconds, heavy_megabytes = measured(install, archive)
        print(f"Hashing that archive twice takes {(hashing := seconds_to_hash(archive)):.2f} s.")
    if flops != MINILM_FLOPS or seconds >= 3 or megabytes >= 400:
        sys.exit("The ONNX model missed a limit.")
    if heavy_seconds - light_seconds - hashing >= 0.15 or heavy_megabytes - light_megabytes >= 10:
        sys.exit("The weights of an archive are not free.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
