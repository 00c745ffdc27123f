"""The sources that the pipeline is timed on, by name. Each is generated once and then kept."""

import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import corpora
import programs

from graphlake.tpugraphs.synthetic import write_sample

Writer = Callable[[Path, float], None]

WRITERS: dict[str, Writer] = {
    "layout": corpora.write_layout_corpus,
    "tile": corpora.write_tile_corpus,
    "demo": lambda folder, scale: write_sample(folder),
    "small": corpora.write_small_files,
    "continuous": corpora.write_continuous_files,
    "modules": lambda folder, scale: programs.write_protos(folder, round(600 * scale)),
    "many-modules": lambda folder, scale: programs.write_protos(folder, round(3000 * scale)),
    "texts": lambda folder, scale: programs.write_texts(folder, round(200 * scale)),
    "large-module": lambda folder, scale: programs.write_large_module(folder, round(400_000 * scale)),
}
STANDARD = ("layout", "tile")
NAMES = (*WRITERS, *(f"{name}-{form}" for form in ("tar", "tenfold") for name in STANDARD))


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    tree: Path
    variant: Path | None = None
    """The same files as one archive, or ten times over, if that is what to time against the tree."""


@dataclass(frozen=True)
class SourceStore:
    folder: Path
    scale: float
    tool: Path
    """The generator of the standard corpora, which may be absent."""

    def get(self, name: str) -> Source:
        """By name, or else the path of a folder."""
        if name not in NAMES:
            return Source(name, "as given", Path(name).resolve())
        kind = name.removesuffix("-tar").removesuffix("-tenfold")
        origin, tree = self._tree(kind, self.scale)
        if name.endswith("-tar"):
            return Source(name, origin, tree, _once(Path(f"{tree}.tar"), lambda path: _pack(tree, path)))
        if name.endswith("-tenfold"):
            return Source(name, origin, tree, _once(Path(f"{tree}-tenfold"), lambda path: _link_ten_times(tree, path)))
        return Source(name, origin, tree)

    def _tree(self, kind: str, scale: float) -> tuple[str, Path]:
        if kind in STANDARD and self.tool.exists():

            def run_tool(folder: Path) -> None:
                subprocess.run([sys.executable, self.tool, kind, folder, "--scale", str(scale)], check=True)

            return f"made by {self.tool}", _once(self.folder / f"{kind}-{scale:g}", run_tool)
        origin = "graphlake's demo" if kind == "demo" else "made by the benchmark"
        return origin, _once(self.folder / f"own-{kind}-{scale:g}", lambda folder: WRITERS[kind](folder, scale))


def _once(path: Path, write: Callable[[Path], None]) -> Path:
    """An interrupted write is never taken for a whole one."""
    if not path.exists():
        unfinished = path.with_name("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished / path.name)
        (unfinished / path.name).rename(path)
        unfinished.rmdir()
    return path


def _pack(tree: Path, path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for child in sorted(tree.iterdir()):
            archive.add(child, child.name)


def _link_ten_times(tree: Path, folder: Path) -> None:
    """Give each file ten names. A run reads each name as a graph of its own."""
    for path in tree.rglob("*.npz"):
        (place := folder / path.parent.relative_to(tree)).mkdir(parents=True, exist_ok=True)
        for copy in range(10):
            (place / f"copy{copy}_{path.name}").hardlink_to(path)
